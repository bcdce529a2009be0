package httpwait

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	peekLimit = 64 << 10
	peekTime  = 2 * time.Second
)

// peek returns the start of a reply's body, and a body that is still whole.
func peek(ctx context.Context, resp *http.Response) (start []byte, whole io.ReadCloser) {
	ctx, cancel := context.WithTimeout(ctx, peekTime)
	defer cancel()
	p := &peekedBody{rest: resp.Body, isHTTP2Gzip: resp.ProtoMajor == 2 && resp.Uncompressed}
	for p.err == nil && len(p.start) < peekLimit && ctx.Err() == nil {
		p.readAhead(min(4<<10, peekLimit-len(p.start)))
		select {
		case <-p.readDone:
			p.takePending()
		case <-ctx.Done():
		}
	}
	if p.err != nil {
		_ = p.Close()
	}
	return p.start, p
}

// A peekedBody is a body of which the start has been read. A Read cannot be called
// off, so one may be pending.
type peekedBody struct {
	rest        io.ReadCloser
	isHTTP2Gzip bool

	start    []byte
	err      error         // that ended the reading ahead
	pending  *chunk        // filled by the pending Read
	readDone chan struct{} // closed once it is
	isAhead  atomic.Bool   // that Read is running, and the caller does not wait for it
	closed   sync.Once
}

type chunk struct {
	data []byte
	err  error
}

func (p *peekedBody) readAhead(size int) {
	c := new(chunk)
	done := make(chan struct{})
	p.pending = c
	p.readDone = done
	p.isAhead.Store(true)
	go func() {
		data := make([]byte, size)
		n, err := p.rest.Read(data)
		*c = chunk{data[:n], err}
		p.isAhead.Store(false)
		close(done)
	}()
}

func (p *peekedBody) takePending() {
	p.start = append(p.start, p.pending.data...)
	p.err = p.pending.err
	p.pending = nil
}

func (p *peekedBody) Read(b []byte) (int, error) {
	if len(p.start) == 0 && p.pending != nil {
		p.isAhead.Store(false)
		<-p.readDone
		p.takePending()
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

func (p *peekedBody) Close() (err error) {
	p.closed.Do(func() {
		if p.isAhead.Load() {
			go p.closeDuringRead()
			return
		}
		err = p.rest.Close()
	})
	return err
}

// closeDuringRead may block, since a gzip body cannot be closed during a Read: over
// HTTP/1 its Close waits, and over HTTP/2 before Go 1.26 the two race. The Read ends
// when the server sends more, or with the connection or the request's context.
func (p *peekedBody) closeDuringRead() {
	if p.isHTTP2Gzip {
		<-p.readDone
	}
	_ = p.rest.Close()
}

// watch returns a body that calls brokeOff, if that is not nil, when a Read fails,
// and release when it is closed.
func watch(body io.ReadCloser, brokeOff, release func()) io.ReadCloser {
	watched := &watchedBody{body: body, brokeOff: brokeOff, release: release}
	if w, ok := body.(io.Writer); ok { // after a 101
		return struct {
			*watchedBody
			io.Writer
		}{watched, w}
	}
	return watched
}

type watchedBody struct {
	body     io.ReadCloser
	brokeOff func()
	release  func()
	complete atomic.Bool // it was read to its end, so a later error means nothing
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err == io.EOF {
		b.complete.Store(true)
	}
	if err != nil && b.brokeOff != nil && !b.complete.Load() {
		b.brokeOff()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.release()
	return b.body.Close()
}
