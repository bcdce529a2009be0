package httpwait

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
)

const bufferLimit = 1 << 20

// A requestBody gives each attempt the body of the request.
type requestBody struct {
	unsent io.ReadCloser // the request's own, until an attempt takes it
	get    func() (io.ReadCloser, error)
	file   io.Closer // the exchange's share of a sharedFile
	empty  bool
}

// open takes over the body of req, and makes it replayable if it can.
func (b *requestBody) open(ctx context.Context, req *http.Request) error {
	b.unsent = req.Body
	b.get = req.GetBody
	b.empty = req.Body == nil || req.Body == http.NoBody
	if b.replayable() {
		return nil
	}
	if file := shareFile(req.Body); file != nil {
		b.unsent = nil
		b.file = file.open()
		b.get = func() (io.ReadCloser, error) { return file.open(), nil }
		return nil
	}
	if req.ContentLength <= 0 || req.ContentLength > bufferLimit {
		return nil
	}
	data, err := readAndClose(ctx, req.Body, req.ContentLength)
	b.unsent = nil
	b.get = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return err
}

func (b *requestBody) replayable() bool { return b.empty || b.get != nil }

// next returns the body for an attempt, which has to close it.
func (b *requestBody) next() (io.ReadCloser, error) {
	body := b.unsent
	switch {
	case b.empty:
		return body, nil
	case body == nil:
		return b.get()
	default:
		b.unsent = nil
		return body, nil
	}
}

func (b *requestBody) close() {
	if b.unsent != nil {
		_ = b.unsent.Close()
	}
	if b.file != nil {
		_ = b.file.Close()
	}
}

// readAndClose reads a body of the given length. If ctx ends first, closing the
// body interrupts the read.
func readAndClose(ctx context.Context, body io.ReadCloser, length int64) ([]byte, error) {
	stop := context.AfterFunc(ctx, func() { _ = body.Close() })
	data, err := io.ReadAll(io.LimitReader(body, length+1))
	interrupted := !stop()
	if interrupted {
		return nil, ctx.Err()
	}
	_ = body.Close()
	if err == nil && int64(len(data)) != length {
		err = fmt.Errorf("httpwait: Request.Body does not have the ContentLength of %d", length)
	}
	return data, err
}

type seekableBody interface {
	io.ReaderAt
	io.Seeker
	io.Closer
}

// A sharedFile is a body that each attempt reads for itself. Base may still be
// reading when RoundTrip returns, so the last reader to be closed closes the file.
type sharedFile struct {
	file    seekableBody
	offset  int64
	readers atomic.Int32
}

// shareFile returns nil unless body is like a regular file. A pipe has the
// methods of one, but cannot seek.
func shareFile(body io.ReadCloser) *sharedFile {
	file, ok := body.(seekableBody)
	if !ok {
		return nil
	}
	offset, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &sharedFile{file: file, offset: offset}
}

func (f *sharedFile) open() io.ReadCloser {
	f.readers.Add(1)
	return fileReader{
		Reader: io.NewSectionReader(f.file, f.offset, math.MaxInt64-f.offset),
		close: sync.OnceValue(func() error {
			if f.readers.Add(-1) > 0 {
				return nil
			}
			return f.file.Close()
		}),
	}
}

type fileReader struct {
	io.Reader
	close func() error
}

func (r fileReader) Close() error { return r.close() }
