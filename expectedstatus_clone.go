package wait

import (
	"reflect"
	"time"
)

type deepCopier[T any] interface{ DeepCopy() T }

// deepCopyMethod returns a function that calls the DeepCopy of V or *V, or nil.
func deepCopyMethod[V any]() func(V) V {
	switch any(new(V)).(type) {
	case deepCopier[*V]:
		return func(v V) V { return *any(&v).(deepCopier[*V]).DeepCopy() }
	case deepCopier[V]:
		return func(v V) V { return any(&v).(deepCopier[V]).DeepCopy() }
	}
	if !reflect.TypeFor[V]().Implements(reflect.TypeFor[deepCopier[V]]()) {
		return nil
	}
	return func(v V) V { // V is a pointer or an interface
		if reflect.ValueOf(&v).Elem().IsNil() {
			return v
		}
		return any(v).(deepCopier[V]).DeepCopy()
	}
}

// sharesMemory reports whether t is or holds a map, a slice or a pointer, so that
// a copy by assignment is not independent. A time.Time never changes what it
// points to.
func sharesMemory(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Map, reflect.Slice, reflect.Pointer, reflect.UnsafePointer:
		return true
	case reflect.Array:
		return sharesMemory(t.Elem())
	case reflect.Struct:
		if t.ConvertibleTo(reflect.TypeFor[time.Time]()) {
			return false
		}
		for i := range t.NumField() {
			if sharesMemory(t.Field(i).Type) {
				return true
			}
		}
	}
	return false
}
