// Provider is a Terraform and OpenTofu provider for a small HTTP cloud. Its
// example_server waits as a migrated provider would, with StateChangeConf, and
// its example_database with ForState and Batch.
package main

import (
	"context"
	"log"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/wait/wait"
)

func main() {
	// Every attempt of every wait shows under TF_LOG.
	wait.SetDefaultObserver(func(e wait.Event) { log.Printf("[DEBUG] %v", e) })

	opts := providerserver.ServeOpts{Address: "example.com/wait/example"}
	if err := providerserver.Serve(context.Background(), func() provider.Provider { return exampleProvider{} }, opts); err != nil {
		log.Fatal(err)
	}
}

type exampleProvider struct{}

func (exampleProvider) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName = "example"
}

func (exampleProvider) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	resp.Schema.Attributes = map[string]schema.Attribute{
		"endpoint":        schema.StringAttribute{Required: true},
		"poll_interval":   schema.StringAttribute{Optional: true, Description: "Default: 5s."},
		"request_timeout": schema.StringAttribute{Optional: true, Description: "Default: 10s."},
	}
}

func (exampleProvider) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	attribute := func(name, fallback string) string {
		var value types.String
		resp.Diagnostics.Append(req.Config.GetAttribute(ctx, path.Root(name), &value)...)
		if value.IsNull() {
			return fallback
		}
		return value.ValueString()
	}
	duration := func(name, fallback string) time.Duration {
		d, err := time.ParseDuration(attribute(name, fallback))
		if err != nil || d <= 0 {
			resp.Diagnostics.AddAttributeError(path.Root(name), "Invalid "+name, `Use a positive duration, such as "`+fallback+`".`)
		}
		return d
	}
	endpoint := strings.TrimSuffix(attribute("endpoint", ""), "/")
	if u, err := url.Parse(endpoint); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		resp.Diagnostics.AddAttributeError(path.Root("endpoint"), "Invalid endpoint", "Use an http or https URL that is known before the apply.")
	}
	resp.ResourceData = newClient(endpoint, duration("poll_interval", "5s"), duration("request_timeout", "10s"))
}

func (exampleProvider) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource {
			return &cloudResource{kind: "server", waitReady: waitServerReady, waitGone: waitServerGone}
		},
		func() resource.Resource {
			return &cloudResource{kind: "database", waitReady: waitDatabaseReady, waitGone: waitDatabaseGone}
		},
	}
}

func (exampleProvider) DataSources(context.Context) []func() datasource.DataSource { return nil }
