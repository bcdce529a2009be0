//go:build newest

package ctrlwait_test

import (
	"cmp"

	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file needs controller-runtime v0.25. See newest/doc.go.
func init() {
	controls = append(controls, contender{name: "upstream", control: true, newManager: func(config *rest.Config, o ctrl.Options) (ctrl.Manager, error) {
		o.Client.Cache = cmp.Or(o.Client.Cache, &client.CacheOptions{})
		o.Client.Cache.EnableReadYourWritesConsistency = ptr.To(true)
		return ctrl.NewManager(config, o)
	}})
}
