package recipes

import (
	"context"

	"github.com/hashicorp/terraform-plugin-log/tflog"

	"github.com/wait/wait"
)

// WithTFLog returns a context under which every wait and request is logged with the
// fields of the resource. Call it at the start of Create, Read, Update and Delete.
func WithTFLog(ctx context.Context) context.Context {
	return wait.WithObserver(ctx, func(e wait.Event) { tflog.Debug(ctx, e.String()) })
}
