package ctrlwait

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/wait/wait"
)

// ForCondition is [ForObject] for an object whose status has the given condition.
// If the object has one of the conditions in failed, it returns a [*wait.Error]
// with that condition's reason and message.
//
// A condition is written as for kubectl wait: "Type=Status", with the status in
// any letter case, or "Type" for "Type=True".
//
// A condition counts only if it is about the object's present generation, as
// told by its observedGeneration, or else by that of the status. If there is
// neither, it counts.
func ForCondition[T runtime.Object](ctx context.Context, p wait.Policy, get func(context.Context) (T, error), condition string, failed ...string) (T, error) {
	var none T
	wanted := parseCondition(condition)
	switch {
	case condition == "":
		return none, invalid("ForCondition's condition", "is empty")
	case wanted.isIncomplete():
		return none, invalid("ForCondition's condition", strconv.Quote(condition)+" is not Type or Type=Status")
	}
	for _, text := range failed {
		switch c := parseCondition(text); {
		case text != "" && c.isIncomplete():
			return none, invalid("ForCondition's failed", strconv.Quote(text)+" is not Type or Type=Status")
		case wanted.isMetBy(c):
			return none, invalid("ForCondition's failed", "holds "+text+", which is the condition to wait for")
		}
	}
	return forState(ctx, p, "ForCondition", wait.States[string]{Target: []string{condition}, Failed: failed}, get, func(obj T) (string, error) {
		conditions, err := conditionsOf(obj)
		if err != nil {
			return "", invalid("ForCondition's get", err.Error())
		}
		for _, text := range slices.Concat(failed, []string{condition}) {
			if slices.ContainsFunc(conditions, parseCondition(text).isMetBy) {
				return text, describe(conditions)
			}
		}
		return "not " + condition, describe(conditions)
	})
}

func parseCondition(text string) statusCondition {
	conditionType, status, hasStatus := strings.Cut(text, "=")
	if !hasStatus {
		status = "True"
	}
	return statusCondition{Type: conditionType, Status: status}
}

func (c statusCondition) isIncomplete() bool { return c.Type == "" || c.Status == "" }

func (c statusCondition) isMetBy(actual statusCondition) bool {
	return c.Type == actual.Type && strings.EqualFold(c.Status, actual.Status) && !actual.stale
}

// A statusCondition has what the condition types of all kinds have in common.
type statusCondition struct {
	Type               string     `json:"type"`
	Status             string     `json:"status"`
	Reason             string     `json:"reason"`
	Message            string     `json:"message"`
	ObservedGeneration generation `json:"observedGeneration"`

	stale bool
}

// A generation is 0 if it is not known. Some kinds store it as a string, which
// need not be a number.
type generation int64

func (g *generation) UnmarshalJSON(data []byte) error {
	if n, err := strconv.ParseInt(strings.Trim(string(data), `"`), 10, 64); err == nil {
		*g = generation(n)
	}
	return nil
}

func conditionsOf(obj runtime.Object) ([]statusCondition, error) {
	m, err := meta.Accessor(obj)
	if err != nil || meta.IsListType(obj) {
		return nil, fmt.Errorf("returned a %T, which is not one object", obj)
	}
	var fields struct {
		Status struct {
			ObservedGeneration generation        `json:"observedGeneration"`
			Conditions         []statusCondition `json:"conditions"`
		} `json:"status"`
	}
	if err := recode(obj, &fields); err != nil {
		return nil, fmt.Errorf("returned a status that has no list of conditions: %w", err)
	}
	conditions := fields.Status.Conditions
	for i, c := range conditions {
		observed := int64(cmp.Or(c.ObservedGeneration, fields.Status.ObservedGeneration))
		conditions[i].stale = observed != 0 && observed < m.GetGeneration()
	}
	return conditions, nil
}

// describe returns a wait.Note that lists conditions, or nil if there are none.
func describe(conditions []statusCondition) error {
	if len(conditions) == 0 {
		return nil
	}
	var parts []string
	for _, c := range conditions {
		part := c.Type + "=" + c.Status
		if why := strings.Trim(c.Reason+": "+c.Message, ": "); why != "" {
			part += " (" + why + ")"
		}
		if c.stale {
			part += " for an earlier generation"
		}
		parts = append(parts, part)
	}
	return wait.Note(strings.Join(parts, ", "))
}
