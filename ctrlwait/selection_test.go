package ctrlwait_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnInformersFirstList(t *testing.T) {
	onRig(t, "may come from the server's cache", setup{isLazy: true}, func(r *rig) {
		r.names()

		assert.Equal(r, []string{"0"}, r.informerLists)
	})
	onRig(t, "unless the kind has been written", setup{isLazy: true}, func(r *rig) {
		r.must(r.createPod(r.Context()))

		assert.Equal(r, []string{"a"}, r.names())
		assert.Equal(r, []string{""}, r.informerLists)
	})
}
