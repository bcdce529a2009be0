package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-timeouts/resource/timeouts"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/wait/wait"
)

const (
	defaultTimeout = 20 * time.Minute

	// visibilityDelay is the longest that the cloud denies a new object.
	visibilityDelay = 2 * time.Minute
	// visibleByKey holds the end of that delay in the private state, until the
	// object has been seen. Without it a 404 would be taken for "gone".
	visibleByKey = "visible_by"
)

// An object is a server or a database, as the cloud describes it.
type object struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	State  string `json:"state"`
	Reason string `json:"reason"` // why it is in that state
}

// A cloudResource is what the two resources have in common: all but the waits.
type cloudResource struct {
	kind                string
	waitReady, waitGone func(ctx context.Context, c *client, id string, deadline time.Time) error
	client              *client
}

var _ resource.ResourceWithImportState = (*cloudResource)(nil)

type model struct {
	ID       types.String   `tfsdk:"id"`
	Name     types.String   `tfsdk:"name"`
	Timeouts timeouts.Value `tfsdk:"timeouts"`
}

func (r *cloudResource) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + r.kind
}

func (*cloudResource) Schema(ctx context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema.Attributes = map[string]schema.Attribute{
		"id":   schema.StringAttribute{Computed: true, PlanModifiers: []planmodifier.String{stringplanmodifier.UseStateForUnknown()}},
		"name": schema.StringAttribute{Required: true, PlanModifiers: []planmodifier.String{stringplanmodifier.RequiresReplace()}},
	}
	resp.Schema.Blocks = map[string]schema.Block{"timeouts": timeouts.Block(ctx, timeouts.Opts{Create: true, Read: true, Delete: true})}
}

func (r *cloudResource) Configure(_ context.Context, req resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	r.client, _ = req.ProviderData.(*client)
}

func (r *cloudResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var m model
	resp.Diagnostics.Append(req.Plan.Get(ctx, &m)...)
	deadline := deadlineOf(ctx, m.Timeouts.Create, &resp.Diagnostics)
	if resp.Diagnostics.HasError() {
		return
	}
	id, err := r.client.create(ctx, r.kind, m.Name.ValueString(), deadline)
	if r.failed(&resp.Diagnostics, "create", err) {
		return
	}
	// Save the id before waiting, so that a failed wait cannot lose the object.
	m.ID = types.StringValue(id)
	resp.Diagnostics.Append(resp.State.Set(ctx, m)...)
	visibleBy, _ := json.Marshal(time.Now().Add(visibilityDelay))
	if r.failed(&resp.Diagnostics, "create", r.waitReady(ctx, r.client, id, deadline)) {
		resp.Diagnostics.Append(resp.Private.SetKey(ctx, visibleByKey, visibleBy)...)
	}
}

func (r *cloudResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var m model
	resp.Diagnostics.Append(req.State.Get(ctx, &m)...)
	deadline, visibleBy := deadlineOf(ctx, m.Timeouts.Read, &resp.Diagnostics), visibleByOf(ctx, req.Private.GetKey, &resp.Diagnostics)
	if resp.Diagnostics.HasError() {
		return
	}
	o, err := r.client.get(ctx, objectPath(r.kind, m.ID.ValueString()), visibleBy, deadline)
	switch {
	case r.failed(&resp.Diagnostics, "read", err):
	case o == nil:
		resp.State.RemoveResource(ctx)
	default:
		m.Name = types.StringValue(o.Name)
		resp.Diagnostics.Append(resp.State.Set(ctx, m)...)
		resp.Diagnostics.Append(resp.Private.SetKey(ctx, visibleByKey, nil)...)
	}
}

// Update has only new timeouts to save: a new name replaces the object.
func (*cloudResource) Update(_ context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.State.Raw = req.Plan.Raw
}

func (r *cloudResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var m model
	resp.Diagnostics.Append(req.State.Get(ctx, &m)...)
	deadline, visibleBy := deadlineOf(ctx, m.Timeouts.Delete, &resp.Diagnostics), visibleByOf(ctx, req.Private.GetKey, &resp.Diagnostics)
	if !resp.Diagnostics.HasError() {
		r.failed(&resp.Diagnostics, "delete", r.delete(ctx, m.ID.ValueString(), visibleBy, deadline))
	}
}

func (r *cloudResource) delete(ctx context.Context, id string, visibleBy, deadline time.Time) error {
	if time.Now().Before(visibleBy) {
		if _, err := r.client.get(ctx, objectPath(r.kind, id), visibleBy, deadline); err != nil {
			return err
		}
	}
	err := wait.For(ctx, r.client.until(deadline), func(ctx context.Context) (bool, error) {
		return true, r.client.request(ctx, http.MethodDelete, objectPath(r.kind, id), nil)
	})
	if err != nil && !errors.Is(err, wait.ErrAbsent) {
		return err
	}
	return r.waitGone(ctx, r.client, id, deadline)
}

func (*cloudResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	resource.ImportStatePassthroughID(ctx, path.Root("id"), req, resp)
}

func (r *cloudResource) failed(diags *diag.Diagnostics, verb string, err error) bool {
	if err != nil {
		diags.AddError("Cannot "+verb+" "+r.kind, err.Error())
	}
	return err != nil
}

func objectPath(kind, id string) string { return "/" + kind + "s/" + url.PathEscape(id) }

// deadlineOf returns the end of an operation's timeout, which all its waits share.
func deadlineOf(ctx context.Context, timeout func(context.Context, time.Duration) (time.Duration, diag.Diagnostics), diags *diag.Diagnostics) time.Time {
	d, problems := timeout(ctx, defaultTimeout)
	diags.Append(problems...)
	return time.Now().Add(d)
}

// remaining returns a Timeout that allows one attempt, however late it is.
// 0 would mean no limit, and a negative one no attempt.
func remaining(deadline time.Time) time.Duration { return max(time.Until(deadline), time.Nanosecond) }

// visibleByOf returns the time under visibleByKey, or the zero time.
func visibleByOf(ctx context.Context, private func(context.Context, string) ([]byte, diag.Diagnostics), diags *diag.Diagnostics) (t time.Time) {
	value, problems := private(ctx, visibleByKey)
	diags.Append(problems...)
	if value != nil {
		if err := json.Unmarshal(value, &t); err != nil {
			diags.AddError("Invalid private state", visibleByKey+": "+err.Error())
		}
	}
	return t
}
