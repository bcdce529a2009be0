package httpwait

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	bufferLimit = 1 << 20

	peekLimit, peekTime = 64 << 10, 2 * time.Second
)

// A requestBody gives each attempt the body of the request.
type requestBody struct {
	unsent io.ReadCloser // the request's own, until an attempt takes it
	get    func() (io.ReadCloser, error)
	empty  bool
}

// open takes over the body of req, and buffers it if that makes it replayable.
func (b *requestBody) open(req *http.Request) error {
	b.unsent, b.get, b.empty = req.Body, req.GetBody, req.Body == nil || req.Body == http.NoBody
	if b.replayable() || req.ContentLength <= 0 || req.ContentLength > bufferLimit {
		return nil
	}
	b.unsent = nil
	data, err := readAndClose(req.Context(), req.Body, req.ContentLength)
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

// peek returns the start of a reply's body, and a body that is still whole.
func peek(ctx context.Context, body io.ReadCloser) (start []byte, whole io.ReadCloser) {
	ctx, cancel := context.WithTimeout(ctx, peekTime)
	defer cancel()
	p := &peeked{rest: body}
	for p.err == nil && len(p.start) < peekLimit && ctx.Err() == nil {
		p.readAhead(min(4<<10, peekLimit-len(p.start)))
		select {
		case c := <-p.pending:
			p.add(c)
		case <-ctx.Done():
		}
	}
	if p.err != nil {
		_ = p.Close()
	}
	return p.start, p
}

// A peeked is a body of which the start has been read. A Read cannot be called
// off, so one may be pending.
type peeked struct {
	start   []byte
	pending chan chunk
	err     error // that ended the reading ahead
	rest    io.ReadCloser
	closed  sync.Once
}

type chunk struct {
	data []byte
	err  error
}

func (p *peeked) readAhead(size int) {
	pending := make(chan chunk, 1)
	p.pending = pending
	go func() {
		data := make([]byte, size)
		n, err := p.rest.Read(data)
		pending <- chunk{data[:n], err}
	}()
}

func (p *peeked) add(c chunk) { p.start, p.err, p.pending = append(p.start, c.data...), c.err, nil }

func (p *peeked) Read(b []byte) (int, error) {
	if len(p.start) == 0 && p.pending != nil {
		p.add(<-p.pending)
	}
	switch {
	case len(p.start) > 0:
		n := copy(b, p.start)
		p.start = p.start[n:]
		return n, nil
	case p.err != nil:
		return 0, p.err
	default:
		return p.rest.Read(b)
	}
}

func (p *peeked) Close() (err error) {
	p.closed.Do(func() { err = p.rest.Close() })
	return err
}

// cancelOnClose returns a body that ends its context once it is closed.
func cancelOnClose(body io.ReadCloser, cancel context.CancelFunc) io.ReadCloser {
	c := cancelling{body, cancel}
	if w, ok := body.(io.Writer); ok { // after a 101
		return struct {
			cancelling
			io.Writer
		}{c, w}
	}
	return c
}

type cancelling struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelling) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
