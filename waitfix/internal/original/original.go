// Package original describes the packages that waitfix moves from.
package original

import (
	"go/types"
	"slices"
	"strings"
)

// Replacement is the import path of wait, which takes the place of every original.
const Replacement = "github.com/wait/wait"

// The import paths of the originals. The last three have Retry's names beside many others.
const (
	Kubernetes = "k8s.io/apimachinery/pkg/util/wait"
	Retry      = "github.com/hashicorp/terraform-plugin-sdk/v2/helper/retry"
	Resource   = "github.com/hashicorp/terraform-plugin-sdk/v2/helper/resource"
	ResourceV1 = "github.com/hashicorp/terraform-plugin-sdk/helper/resource"
	Testing    = "github.com/hashicorp/terraform-plugin-testing/helper/resource"
)

// Packages lists the originals.
var Packages = []string{Kubernetes, Retry, Resource, ResourceV1, Testing}

// Versions has the modules of the originals, each with the version that wait behaves like.
var Versions = map[string]string{
	"k8s.io/apimachinery":                           "v0.37",
	"github.com/hashicorp/terraform-plugin-sdk":     "v2.41",
	"github.com/hashicorp/terraform-plugin-sdk/v2":  "v2.41",
	"github.com/hashicorp/terraform-plugin-testing": "", // its copy is frozen, and has no version to compare
}

// The names of each original that wait has too. Older versions export a few others.
var (
	KubernetesNames = strings.Fields(`Backoff BackoffManager BackoffUntil BackoffUntilWithContext ConditionFunc
		ConditionWithContextFunc ContextForChannel DelayFunc ErrWaitTimeout ErrorInterrupted ExponentialBackoff
		ExponentialBackoffWithContext Forever ForeverTestTimeout Group Interrupted Jitter JitterUntil JitterUntilWithContext
		NeverStop NewExponentialBackoffManager NewJitteredBackoffManager NonSlidingUntil NonSlidingUntilWithContext Poll
		PollImmediate PollImmediateInfinite PollImmediateInfiniteWithContext PollImmediateUntil PollImmediateUntilWithContext
		PollImmediateWithContext PollInfinite PollInfiniteWithContext PollUntil PollUntilContextCancel PollUntilContextTimeout
		PollUntilWithContext PollWithContext RealTimer Timer Until UntilWithContext`)
	TerraformNames = strings.Fields(`NonRetryableError NotFoundError Retry RetryContext RetryError RetryFunc RetryableError
		StateChangeConf StateRefreshFunc TimeoutError UnexpectedStateError`)
)

// GenericNames are generic in wait, so they cannot be used as plain function values.
var GenericNames = strings.Fields(`BackoffUntil BackoffUntilWithContext NewExponentialBackoffManager NewJitteredBackoffManager`)

// IsPackage reports whether path is the import path of an original.
func IsPackage(path string) bool { return slices.Contains(Packages, path) }

// IsTerraform reports whether path is the import path of one of Terraform's originals.
func IsTerraform(path string) bool { return IsPackage(path) && path != Kubernetes }

// IsModule reports whether path is the module of an original.
func IsModule(path string) bool {
	_, ok := Versions[path]
	return ok
}

// HasNamesake reports whether wait has a name of an original.
func HasNamesake(name string) bool {
	return slices.Contains(KubernetesNames, name) || slices.Contains(TerraformNames, name)
}

// PathOf returns the import path of the package that declares obj, or "".
func PathOf(obj types.Object) string {
	if obj == nil || obj.Pkg() == nil {
		return ""
	}
	return obj.Pkg().Path()
}

// Declares reports whether obj is a top-level name of an original that has to do with waiting.
func Declares(obj types.Object) bool {
	path := PathOf(obj)
	if !IsPackage(path) || obj.Pkg().Scope().Lookup(obj.Name()) != obj {
		return false
	}
	return path == Kubernetes || path == Retry || slices.Contains(TerraformNames, obj.Name())
}

// Is reports whether obj is from the package with that path, and has one of the names.
func Is(obj types.Object, path string, names ...string) bool {
	return PathOf(obj) == path && slices.Contains(names, obj.Name())
}

// TypeName returns the name of t if it is a type of an original, and otherwise nil.
func TypeName(t types.Type) *types.TypeName {
	if named, ok := types.Unalias(t).(*types.Named); ok && Declares(named.Obj()) {
		return named.Obj()
	}
	return nil
}

// IsType reports whether t is a type of an original, with one of the names.
func IsType(t types.Type, names ...string) bool {
	obj := TypeName(t)
	return obj != nil && slices.Contains(names, obj.Name())
}
