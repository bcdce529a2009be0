module github.com/wait/wait/waitfix

go 1.26.0

require (
	github.com/aymanbagabas/go-udiff v0.4.2
	github.com/stretchr/testify v1.5.0
	golang.org/x/mod v0.43.0
	golang.org/x/tools v0.53.0
)

require (
	github.com/davecgh/go-spew v1.1.0 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	gopkg.in/yaml.v2 v2.2.2 // indirect
)
