package rm

import (
	"sync"
	"time"
)

// An outbox sends one stream's messages without ever blocking the loop. What
// arrives while the peer is slow is merged into one message. It has a goroutine
// only while it has something to send, which counts with thousands of streams.
type outbox[T any] struct {
	send  func(*T) error
	merge func(into, later *T)
	fail  func(error)

	mu      sync.Mutex
	next    *T
	urgent  bool
	sending bool
	// quietUntil is when putPaced may next send, and paced is set while it waits for that.
	quietUntil time.Time
	paced      bool
}

// put takes message over. One that is not urgent waits for the next that is.
func (o *outbox[T]) put(message *T, urgent bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.add(message)
	if urgent {
		o.hurry()
	}
}

// putPaced sends at once if it has not within interval. Otherwise the message waits for the
// interval's end, or for an urgent one, so that a stream of small ones goes in few writes.
func (o *outbox[T]) putPaced(message *T, interval time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.add(message); o.paced {
		return
	}
	now := time.Now()
	if !now.Before(o.quietUntil) {
		o.quietUntil = now.Add(interval)
		o.hurry()
		return
	}
	o.paced = true
	time.AfterFunc(o.quietUntil.Sub(now), func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.paced, o.quietUntil = false, time.Now().Add(interval); o.next != nil {
			o.hurry()
		}
	})
}

func (o *outbox[T]) add(message *T) {
	if o.next == nil {
		o.next = message
	} else {
		o.merge(o.next, message)
	}
}

func (o *outbox[T]) hurry() {
	o.urgent = true
	if !o.sending {
		o.sending = true
		go o.drain()
	}
}

func (o *outbox[T]) drain() {
	for message := o.take(); message != nil; message = o.take() {
		if err := o.send(message); err != nil {
			o.fail(err)
			return
		}
	}
}

func (o *outbox[T]) take() (message *T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.urgent {
		message, o.next = o.next, nil
	}
	o.sending, o.urgent = o.urgent, false
	return message
}
