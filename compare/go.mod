module github.com/wait/wait/compare

go 1.26.0

require (
	github.com/anishathalye/porcupine v1.3.1
	github.com/avast/retry-go/v4 v4.7.0
	github.com/cenkalti/backoff/v7 v7.0.3
	github.com/hashicorp/terraform-plugin-sdk/v2 v2.41.1
	github.com/wait/wait v0.0.0
	github.com/sethvargo/go-retry v0.7.0
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
	golang.org/x/tools v0.53.0
	k8s.io/apimachinery v0.37.2
	k8s.io/utils v0.0.0-20260626114624-be93311217bd
)

require (
	github.com/go-logr/logr v1.4.3 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/mod v0.43.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	k8s.io/klog/v2 v2.140.0 // indirect
)

replace github.com/wait/wait => ../
