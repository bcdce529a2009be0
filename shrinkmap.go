package wait

import "maps"

// A shrinkMap is a map whose memory follows its size. A built-in map keeps the
// room that it needed at its fullest. The zero value is empty.
type shrinkMap[K comparable, V any] struct {
	items map[K]V // read it directly; write through set and delete
	peak  int
}

func (m *shrinkMap[K, V]) set(key K, value V) {
	if m.items == nil {
		m.items = make(map[K]V)
	}
	m.items[key] = value
	m.peak = max(m.peak, len(m.items))
}

// delete removes key. It is safe in a range over items.
func (m *shrinkMap[K, V]) delete(key K) {
	delete(m.items, key)
	switch n := len(m.items); {
	case n == 0:
		*m = shrinkMap[K, V]{}
	case n < m.peak/4:
		smaller := make(map[K]V, n) // maps.Clone would keep the room
		maps.Copy(smaller, m.items)
		m.items = smaller
		m.peak = n
	}
}
