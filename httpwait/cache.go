package httpwait

import (
	"container/list"
	"time"
)

const (
	maxCacheEntries = 1000
	maxIdleTime     = 10 * time.Minute
)

// A cache is a map that drops the entries that have been idle longest. The zero
// value is empty.
type cache[K cacheKey[K], V any] struct {
	byKey map[K]*list.Element
	byUse list.List // of *cacheEntry, longest idle first
}

// A cacheKey is cloned when it is stored.
type cacheKey[K any] interface {
	comparable
	clone() K
}

type cacheEntry[K, V any] struct {
	key      K
	value    V
	lastUsed time.Time
}

// get returns the value under key, which starts as the zero value.
func (c *cache[K, V]) get(key K) *V {
	now := time.Now()
	c.dropIdle(now)
	element := c.byKey[key]
	if element == nil {
		if c.byKey == nil {
			c.byKey = map[K]*list.Element{}
		}
		key = key.clone()
		element = c.byUse.PushBack(&cacheEntry[K, V]{key: key})
		c.byKey[key] = element
	}
	c.byUse.MoveToBack(element)
	entry := element.Value.(*cacheEntry[K, V])
	entry.lastUsed = now
	return &entry.value
}

func (c *cache[K, V]) dropIdle(now time.Time) {
	for c.byUse.Len() > 0 {
		oldest := c.byUse.Front().Value.(*cacheEntry[K, V])
		if c.byUse.Len() <= maxCacheEntries && now.Sub(oldest.lastUsed) < maxIdleTime {
			return
		}
		c.byUse.Remove(c.byUse.Front())
		delete(c.byKey, oldest.key)
	}
	c.byKey = nil // an empty map keeps the room that it has needed
}
