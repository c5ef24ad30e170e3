// Package recent keeps a few costly values for the length of one client's run of calls.
package recent

import (
	"sync"
	"time"
)

const (
	// capacity bounds memory. A value that had to go is made again.
	capacity = 8
	// idle is how long a value outlasts its last use.
	idle = time.Minute
)

// Cache holds values by key. The zero value is ready to use.
type Cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*entry[V]
}

type entry[V any] struct {
	value  V
	usedAt time.Time
	expiry *time.Timer
}

// Get returns the value for key, and makes it if there is none. An error is not kept.
func (c *Cache[K, V]) Get(key K, build func() (V, error)) (V, error) {
	if value, found := c.use(key); found {
		return value, nil
	}
	value, err := build()
	if err == nil {
		c.put(key, value)
	}
	return value, err
}

func (c *Cache[K, V]) use(key K) (value V, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	if e == nil {
		return value, false
	}
	e.usedAt = time.Now()
	e.expiry.Reset(idle)
	return e.value, true
}

func (c *Cache[K, V]) put(key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[K]*entry[V]{}
	}
	c.drop(key)
	c.entries[key] = &entry[V]{value: value, usedAt: time.Now(), expiry: time.AfterFunc(idle, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.drop(key)
	})}
	if len(c.entries) > capacity {
		oldest := key
		for other, e := range c.entries {
			if e.usedAt.Before(c.entries[oldest].usedAt) {
				oldest = other
			}
		}
		c.drop(oldest)
	}
}

func (c *Cache[K, V]) drop(key K) {
	if e := c.entries[key]; e != nil {
		e.expiry.Stop()
		delete(c.entries, key)
	}
}
