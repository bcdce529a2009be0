package main

import (
	"go/types"
	"slices"
	"strings"
)

const (
	waitPath       = "github.com/wait/wait"
	kubernetesPath = "k8s.io/apimachinery/pkg/util/wait"
	retryPath      = "github.com/hashicorp/terraform-plugin-sdk/v2/helper/retry"
	resourcePath   = "github.com/hashicorp/terraform-plugin-sdk/v2/helper/resource" // has retry's names, as aliases from v2.26
	v1Path         = "github.com/hashicorp/terraform-plugin-sdk/helper/resource"
	testingPath    = "github.com/hashicorp/terraform-plugin-testing/helper/resource"
	runtimePath    = "k8s.io/apimachinery/pkg/util/runtime"
)

// originalPaths are the packages that waitfix moves from.
var originalPaths = []string{kubernetesPath, retryPath, resourcePath, v1Path, testingPath}

// comparedVersions are the versions of the originals' modules that wait behaves like.
var comparedVersions = map[string]string{
	"k8s.io/apimachinery":                           "v0.37",
	"github.com/hashicorp/terraform-plugin-sdk":     "v2.41",
	"github.com/hashicorp/terraform-plugin-sdk/v2":  "v2.41",
	"github.com/hashicorp/terraform-plugin-testing": "", // its copy is frozen, and has no version to compare
}

// The names of each original that wait has too. Older versions export a few others.
var (
	kubernetesNames = strings.Fields(`Backoff BackoffManager BackoffUntil BackoffUntilWithContext ConditionFunc
		ConditionWithContextFunc ContextForChannel DelayFunc ErrWaitTimeout ErrorInterrupted ExponentialBackoff
		ExponentialBackoffWithContext Forever ForeverTestTimeout Group Interrupted Jitter JitterUntil JitterUntilWithContext
		NeverStop NewExponentialBackoffManager NewJitteredBackoffManager NonSlidingUntil NonSlidingUntilWithContext Poll
		PollImmediate PollImmediateInfinite PollImmediateInfiniteWithContext PollImmediateUntil PollImmediateUntilWithContext
		PollImmediateWithContext PollInfinite PollInfiniteWithContext PollUntil PollUntilContextCancel PollUntilContextTimeout
		PollUntilWithContext PollWithContext RealTimer Timer Until UntilWithContext`)
	retryNames = strings.Fields(`NonRetryableError NotFoundError Retry RetryContext RetryError RetryFunc RetryableError
		StateChangeConf StateRefreshFunc TimeoutError UnexpectedStateError`)

	// convertibleNames are the types that convert to their namesakes, and lose nothing by it.
	convertibleNames = strings.Fields(`Backoff ConditionFunc ConditionWithContextFunc DelayFunc StateRefreshFunc`)
	// genericNames are generic in wait, so they cannot be used as plain function values.
	genericNames = strings.Fields(`BackoffUntil BackoffUntilWithContext NewExponentialBackoffManager NewJitteredBackoffManager`)
)

func hasOriginalNames(path string) bool { return slices.Contains(originalPaths, path) }

// hasNamesake reports whether wait has a name of an original.
func hasNamesake(name string) bool {
	return slices.Contains(kubernetesNames, name) || slices.Contains(retryNames, name)
}

func isTerraform(path string) bool { return hasOriginalNames(path) && path != kubernetesPath }

func isOriginalModule(path string) bool {
	_, ok := comparedVersions[path]
	return ok
}

func pathOf(obj types.Object) string {
	if obj == nil || obj.Pkg() == nil {
		return ""
	}
	return obj.Pkg().Path()
}

// isOriginal reports whether obj is a top-level name of an original.
func isOriginal(obj types.Object) bool {
	path := pathOf(obj)
	return hasOriginalNames(path) && obj.Pkg().Scope().Lookup(obj.Name()) == obj && (!strings.HasSuffix(path, "/resource") || slices.Contains(retryNames, obj.Name()))
}

func is(obj types.Object, path string, names ...string) bool {
	return pathOf(obj) == path && slices.Contains(names, obj.Name())
}

// originalType returns the name of t, if it is a type of an original.
func originalType(t types.Type) *types.TypeName {
	if named, ok := types.Unalias(t).(*types.Named); ok && isOriginal(named.Obj()) {
		return named.Obj()
	}
	return nil
}

func isType(t types.Type, names ...string) bool {
	obj := originalType(t)
	return obj != nil && slices.Contains(names, obj.Name())
}

func deref(t types.Type) types.Type {
	if p, ok := types.Unalias(t).(*types.Pointer); ok {
		return p.Elem()
	}
	return t
}

// hasFieldsOf reports whether s is the struct of one of the named types of Terraform's.
func hasFieldsOf(s *types.Struct, names ...string) bool {
	return s.NumFields() > 0 && isTerraform(pathOf(s.Field(0))) && slices.ContainsFunc(names, func(name string) bool {
		obj := s.Field(0).Pkg().Scope().Lookup(name)
		return obj != nil && types.Identical(obj.Type().Underlying(), s)
	})
}

// confStruct returns the fields of t, or of what it points to, if they are those
// of the original StateChangeConf.
func confStruct(t types.Type) *types.Struct {
	if s, ok := deref(t).Underlying().(*types.Struct); ok && hasFieldsOf(s, "StateChangeConf") {
		return s
	}
	return nil
}

func isConvertible(t types.Type) bool {
	return isType(t, convertibleNames...) || isType(deref(t), "Backoff")
}
