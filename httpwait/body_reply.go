package httpwait

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	peekLimit = 64 << 10
	peekTime  = 2 * time.Second
)

// peek returns the start of a reply's body, and a body that is still whole.
func peek(ctx context.Context, body io.ReadCloser) (start []byte, whole io.ReadCloser) {
	ctx, cancel := context.WithTimeout(ctx, peekTime)
	defer cancel()
	p := &peekedBody{rest: body}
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

// A peekedBody is a body of which the start has been read. A Read cannot be called
// off, so one may be pending.
type peekedBody struct {
	start   []byte
	pending chan chunk
	reading atomic.Bool // the pending Read has not returned
	err     error       // that ended the reading ahead
	rest    io.ReadCloser
	closed  sync.Once
}

type chunk struct {
	data []byte
	err  error
}

func (p *peekedBody) readAhead(size int) {
	pending := make(chan chunk, 1)
	p.pending = pending
	p.reading.Store(true)
	go func() {
		data := make([]byte, size)
		n, err := p.rest.Read(data)
		p.reading.Store(false)
		pending <- chunk{data[:n], err}
	}()
}

func (p *peekedBody) add(c chunk) {
	p.start = append(p.start, c.data...)
	p.err = c.err
	p.pending = nil
}

func (p *peekedBody) Read(b []byte) (int, error) {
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

func (p *peekedBody) Close() (err error) {
	p.closed.Do(func() {
		if p.reading.Load() {
			// The Close of a gzip body waits for its first Read. That ends when the server
			// sends more, or with the connection or the request's context.
			go func() { _ = p.rest.Close() }()
			return
		}
		err = p.rest.Close()
	})
	return err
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
