module github.com/wait/wait/httpwait

go 1.25

require (
	github.com/wait/wait v0.0.0-20261231012447-fbaae26da5f3
	github.com/stretchr/testify v1.8.0
	go.uber.org/goleak v1.3.0
)

require (
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)

// For work in this repository. Those who import httpwait get the version that
// is required above, which "make install" checks.
replace github.com/wait/wait => ../
