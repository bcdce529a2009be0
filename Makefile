SHELL := bash
.SHELLFLAGS := -euo pipefail -c
IMPORTABLE := . ctrlwait httpwait
MODULES := $(IMPORTABLE) ctrlwait/newest waitfix compare examples/controller examples/provider examples/recipes

RELEASED := 59f7834
RELEASED_GO := 1.26.0

# Fails if cover.out reaches less than the given percentage of statements.
COVERS = go tool cover -func=cover.out | awk '/^total:/ { print; ok = $$3 + 0 >= $(1) } END { exit !ok }'

.PHONY: check sim e2e-recipes test test-go1.25 cover lint api compare badday soak fuzz e2e e2e-httpwait e2e-ctrlwait e2e-controller bench-ctrlwait e2e-provider e2e-waitfix install bench chart

check:
	test -z "$$(gofmt -l $$(git ls-files '*.go') | tee /dev/stderr)"
	for m in $(IMPORTABLE); do go vet -C $$m ./...; done
	go test -race ./...
	go test -C httpwait -race .
	go test -C ctrlwait -short .
	go test -C compare -count=1 ./internal/docs

test:
	go test -race ./...

test-go1.25:
	go=$$(scripts/tool go1.25); unset GOROOT; export GOTOOLCHAIN=local CGO_ENABLED=1 CC=gcc; \
	"$$go" version; "$$go" test -race ./...; "$$go" test -C httpwait -race .

# The package's own tests must reach 97% of it, and pass in any order.
cover:
	go test -count=50 -shuffle=on -coverprofile=cover.out .
	$(call COVERS,97)

lint:
	lint=$$(scripts/tool golangci-lint); \
	for m in $(MODULES); do (cd $$m; echo "lint $$m"; go mod tidy -diff; go build -o /dev/null ./...; go vet ./...; "$$lint" run); done
	for m in $(IMPORTABLE) waitfix; do for os in windows darwin; do GOOS=$$os go vet -C $$m ./...; done; done

# apidiff exits 0 whatever it finds, so its output decides. The release is built
# with today's dependencies, since a change in one of them would count as ours.
api:
	apidiff=$$(scripts/tool apidiff); old=$$(mktemp -d); trap 'rm -rf "$$old"' EXIT; \
	git archive $(RELEASED) | tar -x -C "$$old"; \
	for m in $(IMPORTABLE); do \
	  module=$$(go list -C $$m -m); \
	  [[ -d $$old/$$m ]] || { echo "$$module is new since $(RELEASED)"; continue; }; \
	  cp $$m/go.mod $$m/go.sum "$$old/$$m"; \
	  (cd "$$old/$$m" && go mod edit -go=$(RELEASED_GO) && GOFLAGS=-mod=mod "$$apidiff" -w "$$old/api" "$$module"); \
	  changes=$$(cd $$m && "$$apidiff" -incompatible "$$old/api" "$$module"); \
	  [[ -z $$changes ]] || { echo "$$module is incompatible with $(RELEASED):"; echo "$$changes"; exit 1; }; \
	done

compare:
	cd compare && go test -race -count=1 -timeout=20m -v -skip BadDay . ./internal/docs

badday:
	cd compare && go test -count=1 -timeout=30m -v -run BadDay .
	cd compare && go test -count=1 -timeout=30m -v ./internal/sim -apis 300 -lists 40

sim:
	cd compare && go test -count=1 -timeout=1h -v -run 'Random|Chosen' ./internal/sim $(SIM)

soak:
	cd compare && go test -race -count=1 -timeout=1h -v -run 'Stress|Linearizable' . -soak

fuzz:
	go test -run '^$$' -fuzz FuzzCheckpoint -fuzztime 1m .
	go test -C httpwait -run '^$$' -fuzz FuzzHeaders -fuzztime 1m .

e2e: e2e-httpwait e2e-ctrlwait e2e-controller e2e-provider e2e-recipes e2e-waitfix

# Its tests must reach 97% of it.
e2e-httpwait:
	cd httpwait; go test -race -count=3 -shuffle=on -coverprofile=cover.out .; $(call COVERS,97)

FIND_APISERVER = TEST_ASSET_KUBE_APISERVER=$$(scripts/tool kube-apiserver); TEST_ASSET_ETCD=$$(scripts/tool etcd); \
	export TEST_ASSET_KUBE_APISERVER TEST_ASSET_ETCD
CTRLWAIT := github.com/wait/wait/ctrlwait

# With the oldest controller-runtime that ctrlwait allows, and then with the newest.
e2e-ctrlwait:
	$(FIND_APISERVER); cd ctrlwait; go test -count=1 -timeout=20m .
	$(FIND_APISERVER); cd ctrlwait/newest; go test -tags newest -race -count=1 -timeout=20m -v $(CTRLWAIT)

e2e-controller:
	$(FIND_APISERVER); cd examples/controller; go test -race -count=1 -timeout=20m -v .

bench-ctrlwait:
	$(FIND_APISERVER); cd ctrlwait/newest; go test -tags newest -timeout=30m -run '^$$' -bench 'Reconciles|ExtraCalls|PendingWrites' -benchtime 10x $(CTRLWAIT); \
	go test -tags newest -timeout=30m -run '^$$' -bench Memory -benchtime 1x $(CTRLWAIT)

e2e-provider:
	tofu=$$(scripts/tool tofu); cd examples/provider; TOFU=$$tofu go test -race -count=1 -timeout=20m -v .

e2e-recipes:
	go test -C examples/recipes -race -count=1 .

# Its tests must reach 93% of it.
e2e-waitfix:
	cd waitfix; go test -count=1 -timeout=20m -v -coverpkg=./... -coverprofile=cover.out .; $(call COVERS,93)

install:
	scripts/check-install

# Many short rounds, so that a slow spell of the machine falls on every contender.
bench:
	benchstat=$$(scripts/tool benchstat); cd compare; go test -c -o compare.test .; \
	for _ in {1..20}; do ./compare.test -test.run '^$$' -test.bench . -test.benchtime 400ms; done >bench.out; \
	"$$benchstat" bench.out; go run ./ratios <bench.out

chart:
	cd compare && go test -count=1 -run 'Chart|BadDayPeers|BadDayOverHTTP' . -update
