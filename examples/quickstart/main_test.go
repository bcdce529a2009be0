package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestQuickstart(t *testing.T) {
	cloud := startCloud()
	defer cloud.Close()
	var out strings.Builder

	require.NoError(t, run(t.Context(), cloud, &out))

	assert.Equal(t, wanted, cloud.creates())
	assert.Contains(t, out.String(), "not creating again")
	assert.Regexp(t, `state (provisioning|booting), next in`, out.String())
	assert.Contains(t, out.String(), "web-3 is running: 3 servers wanted, 3 created")
}

func TestACreateThatNeverLandsIsMadeAgain(t *testing.T) {
	cloud := startCloud()
	defer cloud.Close()
	cloud.failCreates = 1
	var out strings.Builder

	require.NoError(t, run(t.Context(), cloud, &out))

	assert.Contains(t, out.String(), "503")
	assert.Contains(t, out.String(), "web-3 is running: 3 servers wanted, 3 created")
}
