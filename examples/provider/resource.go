package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-log/tflog"

	"github.com/wait/wait"
)

// A cloudResource is what the two resources have in common: all but the waits.
type cloudResource struct {
	kind                string
	waitReady, waitGone waitFunc
	client              *client
}

// A waitFunc returns the object as it last saw it, even with an error.
type waitFunc func(ctx context.Context, c *client, id string) (object, error)

type model struct {
	ID   types.String `tfsdk:"id"`
	Name types.String `tfsdk:"name"`
}

func (r *cloudResource) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + r.kind
}

func (*cloudResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema.Attributes = map[string]schema.Attribute{
		"id":   schema.StringAttribute{Computed: true},
		"name": schema.StringAttribute{Required: true, PlanModifiers: []planmodifier.String{stringplanmodifier.RequiresReplace()}},
	}
}

func (r *cloudResource) Configure(_ context.Context, req resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	r.client, _ = req.ProviderData.(*client)
}

func (r *cloudResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var m model
	if resp.Diagnostics.Append(req.Plan.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	ctx = withProgress(ctx)
	o, err := r.client.call(ctx, http.MethodPost, "/"+r.kind+"s?name="+url.QueryEscape(m.Name.ValueString()))
	if err == nil {
		// Save the id before waiting, so that a failed wait cannot lose the object.
		m.ID = types.StringValue(o.ID)
		resp.Diagnostics.Append(resp.State.Set(ctx, m)...)
		o, err = r.waitReady(ctx, r.client, o.ID)
	}
	r.report(&resp.Diagnostics, "create", o, err)
}

func (r *cloudResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var m model
	if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	o, err := r.client.call(withProgress(ctx), http.MethodGet, r.path(m))
	if errors.Is(err, wait.ErrAbsent) {
		resp.State.RemoveResource(ctx)
		return
	}
	r.report(&resp.Diagnostics, "read", o, err)
}

// Update has nothing to do: a new name replaces the object.
func (*cloudResource) Update(context.Context, resource.UpdateRequest, *resource.UpdateResponse) {}

func (r *cloudResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var m model
	if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	ctx = withProgress(ctx)
	o, err := r.client.call(ctx, http.MethodDelete, r.path(m))
	if err == nil || errors.Is(err, wait.ErrAbsent) {
		o, err = r.waitGone(ctx, r.client, m.ID.ValueString())
	}
	r.report(&resp.Diagnostics, "delete", o, err)
}

func (r *cloudResource) path(m model) string { return "/" + r.kind + "s/" + m.ID.ValueString() }

func (r *cloudResource) report(diags *diag.Diagnostics, verb string, last object, err error) {
	if err == nil {
		return
	}
	detail := err.Error()
	if last.Reason != "" {
		detail += "\nReason: " + last.Reason
	}
	diags.AddError("Cannot "+verb+" "+r.kind, detail)
}

// withProgress sends each attempt of each wait under ctx to the log.
func withProgress(ctx context.Context) context.Context {
	return wait.WithObserver(ctx, func(e wait.Event) { tflog.Info(ctx, e.String()) })
}
