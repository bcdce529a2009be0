package recipes

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/terraform-plugin-log/tflog"
	"github.com/hashicorp/terraform-plugin-log/tflogtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestAnEventIsLoggedWithTheFieldsOfItsResource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		ctx := tflog.SetField(tflogtest.RootLogger(t.Context(), &log), "id", "db-7")

		_ = wait.Do(WithTFLog(ctx), wait.Policy{Attempts: 1}, func(context.Context) error { return errors.New("503") })

		entries, err := tflogtest.MultilineJSONDecode(&log)
		require.NoError(t, err)
		require.Len(t, entries, 1)
		assert.Equal(t, "attempt 1 at 0s: final: 503", entries[0]["@message"])
		assert.Equal(t, "db-7", entries[0]["id"])
	})
}
