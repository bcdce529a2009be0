// Package newest has no code. Its go.mod requires the newest controller-runtime,
// where that of ctrlwait requires the oldest. From this folder,
//
//	go test -tags newest github.com/wait/wait/ctrlwait
//
// runs the tests and benchmarks of ctrlwait with that version. The tag adds
// controller-runtime's EnableReadYourWritesConsistency to the comparisons.
package newest

import (
	// These keep what the tests need in go.mod.
	_ "github.com/wait/wait/ctrlwait"
	_ "github.com/stretchr/testify/require"
	_ "sigs.k8s.io/controller-runtime"
	_ "sigs.k8s.io/controller-runtime/pkg/client/fake"
	_ "sigs.k8s.io/controller-runtime/pkg/envtest"
)
