package ctrlwait_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/wait/wait/ctrlwait"
)

func TestForCondition(t *testing.T) {
	const timedOut = "timed out after 10m0s (601 attempts): wanted Ready, last state not Ready"
	const failed = "unexpected state after 0s (1 attempt): wanted Ready, last state "
	tests := []struct {
		name      string
		condition string // Ready by default
		status    string // of an object at generation 2
		wantErr   string
	}{
		{name: "true", status: `{"conditions":[{"type":"Ready","status":"True"}]}`},
		{name: "none", status: `{}`, wantErr: timedOut},
		{
			name:    "unknown",
			status:  `{"conditions":[{"type":"Ready","status":"Unknown","reason":"Starting"}]}`,
			wantErr: timedOut + ": Ready=Unknown (Starting)",
		}, {
			name:      "another status, in any case",
			condition: "Ready=false",
			status:    `{"conditions":[{"type":"Ready","status":"False"}]}`,
		}, {
			name:   "its own generation counts first",
			status: `{"conditions":[{"type":"Ready","status":"True","observedGeneration":2}],"observedGeneration":1}`,
		}, {
			name:    "an earlier generation",
			status:  `{"conditions":[{"type":"Ready","status":"True","observedGeneration":1}],"observedGeneration":2}`,
			wantErr: timedOut + ": Ready=True for an earlier generation",
		}, {
			name:    "a failure of an earlier generation",
			status:  `{"conditions":[{"type":"Failed","status":"True"}],"observedGeneration":1}`,
			wantErr: timedOut + ": Failed=True for an earlier generation",
		}, {
			name:    "a generation as a string",
			status:  `{"conditions":[{"type":"Ready","status":"True"}],"observedGeneration":"1"}`,
			wantErr: timedOut + ": Ready=True for an earlier generation",
		}, {
			name:   "a generation that is no number",
			status: `{"conditions":[{"type":"Ready","status":"True"}],"observedGeneration":"7d9f"}`,
		}, {
			name:    "a failure counts first",
			status:  `{"conditions":[{"type":"Ready","status":"True"},{"type":"Failed","status":"True","message":"no disk"}]}`,
			wantErr: failed + "Failed: Ready=True, Failed=True (no disk)",
		}, {
			name:    "a failure by another status",
			status:  `{"conditions":[{"type":"Progressing","status":"False","reason":"ProgressDeadlineExceeded"}]}`,
			wantErr: failed + "Progressing=False: Progressing=False (ProgressDeadlineExceeded)",
		},
	}
	for _, test := range tests {
		inBubble(t, test.name, func(t *testing.T) {
			obj := &unstructured.Unstructured{}
			require.NoError(t, obj.UnmarshalJSON([]byte(`{"kind":"Widget","metadata":{"generation":2},"status":`+test.status+`}`)))

			_, err := ctrlwait.ForCondition(t.Context(), eachSecond, inTurn(obj), cmp.Or(test.condition, "Ready"), "Failed", "Progressing=False")

			if test.wantErr == "" {
				assert.NoError(t, err)
			} else {
				assert.EqualError(t, err, test.wantErr)
			}
		})
	}
}

func TestBadInputToForConditionIsNamed(t *testing.T) {
	errFor := func(condition string, failed ...string) error {
		return errOf(ctrlwait.ForCondition(t.Context(), eachSecond, inTurn(pod("a")), condition, failed...))
	}
	tests := []struct {
		text string
		err  error
	}{
		{"condition is empty", errFor("")},
		{`condition "Ready=" is not Type or Type=Status`, errFor("Ready=")},
		{`failed "=False" is not Type or Type=Status`, errFor("Ready", "=False")},
		{"failed holds Ready=true", errFor("Ready", "Ready=true")},
		{"get returned a *v1.PodList", errOf(ctrlwait.ForCondition(t.Context(), eachSecond, inTurn(&corev1.PodList{}), "Ready"))},
	}
	for _, test := range tests {
		t.Run(test.text, func(t *testing.T) { assertInvalid(t, "ForCondition's "+test.text, test.err) })
	}
}
