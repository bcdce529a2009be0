SHELL := bash
.SHELLFLAGS := -euo pipefail -c
MODULES := . ctrlwait ctrlwait/newest waitfix compare examples/controller examples/provider

RELEASED := 6d8da3e

.PHONY: test test-go1.25 cover lint api compare badday soak fuzz e2e e2e-ctrlwait e2e-controller bench-ctrlwait e2e-provider e2e-waitfix install bench chart

test:
	go test -race ./...

test-go1.25:
	go=$$(scripts/tool go1.25); unset GOROOT; export GOTOOLCHAIN=local CGO_ENABLED=1 CC=gcc; \
	"$$go" version; "$$go" test -race ./...

# The package's own tests must reach 97% of it, and pass in any order.
cover:
	go test -count=50 -shuffle=on -coverprofile=cover.out .
	go tool cover -func=cover.out | awk '/^total:/ { print; ok = $$3 + 0 >= 97 } END { exit !ok }'

lint:
	lint=$$(scripts/tool golangci-lint); \
	for m in $(MODULES); do (cd $$m; echo "lint $$m"; go mod tidy -diff; go build -o /dev/null ./...; go vet ./...; "$$lint" run); done

# apidiff exits 0 whatever it finds, so its output decides.
api:
	apidiff=$$(scripts/tool apidiff); module=$$(go list -m); old=$$(mktemp -d); trap 'rm -rf "$$old"' EXIT; \
	git archive $(RELEASED) | tar -x -C "$$old"; (cd "$$old" && "$$apidiff" -w api "$$module"); \
	changes=$$("$$apidiff" -incompatible "$$old/api" "$$module"); \
	[[ -z $$changes ]] || { echo "incompatible with $(RELEASED):"; echo "$$changes"; exit 1; }

compare:
	cd compare && go test -race -count=1 -timeout=20m -v -skip BadDay .

badday:
	cd compare && go test -count=1 -v -run BadDay .

soak:
	cd compare && go test -race -count=1 -timeout=1h -v -run 'Stress|Linearizable' . -soak

fuzz:
	go test -run '^$$' -fuzz FuzzCheckpoint -fuzztime 1m .

e2e: e2e-ctrlwait e2e-controller e2e-provider e2e-waitfix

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
	$(FIND_APISERVER); cd ctrlwait/newest; go test -tags newest -timeout=30m -run '^$$' -bench 'ListAndCreate|UncoveredReads' -benchtime 10x $(CTRLWAIT); \
	go test -tags newest -timeout=30m -run '^$$' -bench Memory -benchtime 1x $(CTRLWAIT)

e2e-provider:
	tofu=$$(scripts/tool tofu); cd examples/provider; TOFU=$$tofu go test -race -count=1 -timeout=20m -v .

# Its tests must reach 93% of it.
e2e-waitfix:
	cd waitfix; go test -count=1 -timeout=20m -v -coverprofile=cover.out .; \
	go tool cover -func=cover.out | awk '/^total:/ { print; ok = $$3 + 0 >= 93 } END { exit !ok }'

install:
	scripts/check-install

# Many short rounds, so that a slow spell of the machine falls on every contender.
bench:
	benchstat=$$(scripts/tool benchstat); cd compare; go test -c -o compare.test .; \
	for _ in {1..20}; do ./compare.test -test.run '^$$' -test.bench . -test.benchtime 400ms; done >bench.out; \
	"$$benchstat" bench.out; go run ./ratios <bench.out

chart:
	cd compare && go test -count=1 -run 'Chart|BadDayPeers' . -update
