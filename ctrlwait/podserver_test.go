package ctrlwait_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A podServer serves Pods as an API server does, but in memory and so in virtual
// time. controller-runtime's fake client would not do: it has no UIDs, and numbers
// each object's versions separately.
type podServer struct {
	versionPrefix string // if set, versions are no numbers

	mu      sync.Mutex
	pods    map[client.ObjectKey]*corev1.Pod
	version int
	feeds   []*feed
}

// A change is one write. before or after is nil if there was no such Pod.
type change struct {
	before, after *corev1.Pod
	version       int
	at            time.Time
}

var (
	pods    = corev1.Resource("pods")
	podType = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
)

func (s *podServer) format(version int) string { return s.versionPrefix + strconv.Itoa(version) }

func (s *podServer) store(before, after *corev1.Pod) {
	s.version++
	if after == nil {
		delete(s.pods, client.ObjectKeyFromObject(before))
	} else {
		after.ResourceVersion = s.format(s.version)
		s.pods[client.ObjectKeyFromObject(after)] = after
	}
	for _, f := range s.feeds {
		f.backlog = append(f.backlog, change{before, after, s.version, time.Now()})
		f.wake()
	}
}

// restore makes p the only Pod, at its old version, as a restore of etcd would.
func (s *podServer) restore(p *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods = map[client.ObjectKey]*corev1.Pod{client.ObjectKeyFromObject(p): p}
	s.version, _ = strconv.Atoi(p.ResourceVersion)
	for _, f := range s.feeds {
		f.backlog = nil
	}
}

func (s *podServer) get(key client.ObjectKey) (*corev1.Pod, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pods[key] == nil {
		return nil, apierrors.NewNotFound(pods, key.Name)
	}
	return s.pods[key].DeepCopy(), nil
}

func (s *podServer) create(p *corev1.Pod, isDryRun bool) (*corev1.Pod, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.pods[client.ObjectKeyFromObject(p)] != nil:
		return nil, apierrors.NewAlreadyExists(pods, p.Name)
	case p.ResourceVersion != "":
		return nil, apierrors.NewBadRequest("resourceVersion should not be set")
	case !isDryRun:
		p.UID = types.UID(fmt.Sprint("uid", s.version+1))
		p.CreationTimestamp = metav1.Now().Rfc3339Copy()
		s.store(nil, p)
	}
	return p, nil
}

// edit stores what f makes of a copy of the Pod under key.
func (s *podServer) edit(key client.ObjectKey, isDryRun bool, f func(*corev1.Pod) error) (*corev1.Pod, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.pods[key]
	if before == nil {
		return nil, apierrors.NewNotFound(pods, key.Name)
	}
	after := before.DeepCopy()
	if err := f(after); err != nil {
		return nil, err
	}
	switch {
	case after.ResourceVersion != before.ResourceVersion:
		return nil, apierrors.NewConflict(pods, key.Name, errBoom)
	case isDryRun: // nothing is stored
	case after.DeletionTimestamp != nil && len(after.Finalizers) == 0:
		s.store(before, nil)
	case after.String() != before.String():
		s.store(before, after)
	}
	return after, nil
}

func markDeleted(p *corev1.Pod) error {
	if p.DeletionTimestamp == nil {
		p.DeletionTimestamp = ptr.To(metav1.Now().Rfc3339Copy())
	}
	return nil
}

// A call is a request to a podServer.
type call struct {
	*http.Request
	key        client.ObjectKey
	body       []byte
	isMetadata bool
	labels     labels.Selector
	fields     fields.Selector
}

func parseCall(req *http.Request) (c call, err error) {
	c = call{Request: req, isMetadata: strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata")}
	scope, rest, _ := strings.Cut(req.URL.Path, "/pods")
	_, c.key.Namespace, _ = strings.Cut(scope, "/namespaces/")
	c.key.Name = strings.TrimSuffix(strings.TrimPrefix(rest, "/"), "/status")
	c.fields = fields.ParseSelectorOrDie(req.URL.Query().Get("fieldSelector"))
	if c.labels, err = labels.Parse(req.URL.Query().Get("labelSelector")); err == nil && req.Body != nil {
		c.body, err = io.ReadAll(req.Body)
	}
	return c, err
}

func (c call) isFromInformer() bool {
	query := c.URL.Query()
	return query.Has("watch") || query.Has("resourceVersion") || query.Has("limit")
}

func (c call) selects(p *corev1.Pod) bool {
	if p == nil || c.key.Namespace != "" && c.key.Namespace != p.Namespace {
		return false
	}
	values := fields.Set{"metadata.name": p.Name, "metadata.namespace": p.Namespace, "spec.nodeName": p.Spec.NodeName}
	return c.labels.Matches(labels.Set(p.Labels)) && c.fields.Matches(values)
}

// represent returns a copy of p in the form that the call asks for.
func (c call) represent(p *corev1.Pod) client.Object {
	p = p.DeepCopy()
	p.TypeMeta = podType
	if c.isMetadata {
		return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}, ObjectMeta: p.ObjectMeta}
	}
	return p
}

func (s *podServer) RoundTrip(req *http.Request) (*http.Response, error) {
	c, err := parseCall(req)
	if err != nil {
		return nil, err
	}
	return s.serve(c)
}

func (s *podServer) serve(c call) (*http.Response, error) {
	switch {
	case c.URL.Query().Has("sendInitialEvents"):
		return failure(apierrors.NewBadRequest("no streaming lists"))
	case c.URL.Query().Has("watch"):
		return s.feedOf(c).watch(c), nil
	case c.key.Name == "" && c.Method != http.MethodPost:
		return s.serveCollection(c)
	}
	p, err := s.serveObject(c)
	if err != nil {
		return failure(err)
	}
	return jsonReply(http.StatusOK, c.represent(p))
}

func (s *podServer) serveObject(c call) (*corev1.Pod, error) {
	isDryRun := c.URL.Query().Has("dryRun") || bytes.Contains(c.body, []byte(`"dryRun"`))
	decode := func(data []byte, p *corev1.Pod) error {
		*p = corev1.Pod{}
		return json.Unmarshal(data, p)
	}
	switch c.Method {
	case http.MethodPost:
		p := new(corev1.Pod)
		if err := decode(c.body, p); err != nil {
			return nil, err
		}
		return s.create(p, isDryRun)
	case http.MethodPut:
		return s.edit(c.key, isDryRun, func(p *corev1.Pod) error { return decode(c.body, p) })
	case http.MethodPatch:
		return s.edit(c.key, isDryRun, func(p *corev1.Pod) error {
			old, oldErr := json.Marshal(p)
			merged, err := strategicpatch.StrategicMergePatch(old, c.body, p)
			return errors.Join(oldErr, err, decode(merged, p))
		})
	case http.MethodDelete:
		return s.edit(c.key, isDryRun, markDeleted)
	}
	return s.get(c.key)
}

func (s *podServer) serveCollection(c call) (*http.Response, error) {
	list := metav1.List{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
	if c.isMetadata {
		list.TypeMeta = metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}
	}
	s.mu.Lock()
	list.ResourceVersion = s.format(s.version)
	for _, p := range s.pods {
		if c.selects(p) {
			list.Items = append(list.Items, runtime.RawExtension{Object: c.represent(p)})
		}
	}
	if c.isFromInformer() {
		s.feedOf(c).backlog = nil
		s.feedOf(c).isExpired = false
	}
	s.mu.Unlock()
	if c.Method == http.MethodDelete {
		for _, item := range list.Items {
			_, _ = s.edit(client.ObjectKeyFromObject(item.Object.(client.Object)), bytes.Contains(c.body, []byte(`"dryRun"`)), markDeleted)
		}
	}
	return jsonReply(http.StatusOK, &list)
}

func jsonResponse(code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: body}
}

func jsonReply(code int, obj runtime.Object) (*http.Response, error) {
	data, err := json.Marshal(obj)
	return jsonResponse(code, io.NopCloser(bytes.NewReader(data))), err
}

func statusObject(err *apierrors.StatusError) *metav1.Status {
	status := err.ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return &status
}

// failure returns an API error as a reply, and any other as a fault of the network.
func failure(err error) (*http.Response, error) {
	if status, ok := err.(*apierrors.StatusError); ok {
		return jsonReply(int(status.ErrStatus.Code), statusObject(status))
	}
	return nil, err
}

// A feed carries the server's changes to one informer. The server's lock guards it.
type feed struct {
	server *podServer
	woken  chan struct{}

	backlog   []change
	lag       time.Duration
	allowed   int  // how many more changes it may deliver; negative for all
	isExpired bool // the informer must list anew
}

func (s *podServer) addFeed() *feed {
	f := &feed{server: s, woken: make(chan struct{}, 1)}
	s.feeds = append(s.feeds, f)
	return f
}

func (s *podServer) feedOf(c call) *feed {
	if c.isMetadata {
		return s.feeds[1]
	}
	return s.feeds[0]
}

func (f *feed) wake() {
	select {
	case f.woken <- struct{}{}:
	default:
	}
}

func (f *feed) set(edit func()) {
	f.server.mu.Lock()
	edit()
	f.server.mu.Unlock()
	f.wake()
}

// flow ends a stall, and makes each change take lag to arrive.
func (f *feed) flow(lag time.Duration) {
	f.set(func() {
		f.allowed = -1
		f.lag = lag
	})
}

// expire makes the informer lose the changes that it has not had, and list anew.
func (f *feed) expire() { f.set(func() { f.isExpired = true }) }

func (f *feed) watch(c call) *http.Response {
	out, in := io.Pipe()
	context.AfterFunc(c.Context(), func() { _ = in.Close() })
	go func() {
		for {
			event, due := f.next(c)
			if event.Type != "" {
				err := json.NewEncoder(in).Encode(metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Object: event.Object}})
				if err != nil || event.Type == watch.Error {
					return
				}
				continue
			}
			select {
			case <-due:
			case <-f.woken:
			case <-c.Context().Done():
				return
			}
		}
	}()
	// Closing the writer gives the reader EOF. Any other error would become an event.
	return jsonResponse(http.StatusOK, struct {
		io.Reader
		io.Closer
	}{out, in})
}

// next returns the event that is due, if any, or else when one may be.
func (f *feed) next(c call) (watch.Event, <-chan time.Time) {
	f.server.mu.Lock()
	defer f.server.mu.Unlock()
	if f.isExpired {
		return watch.Event{Type: watch.Error, Object: statusObject(apierrors.NewResourceExpired("too old"))}, nil
	}
	for len(f.backlog) > 0 && f.allowed != 0 {
		next := f.backlog[0]
		if d := f.lag - time.Since(next.at); d > 0 {
			return watch.Event{}, time.After(d)
		}
		f.backlog = f.backlog[1:]
		f.allowed = max(f.allowed-1, -1)
		switch {
		case c.selects(next.after) && c.selects(next.before):
			return watch.Event{Type: watch.Modified, Object: c.represent(next.after)}, nil
		case c.selects(next.after):
			return watch.Event{Type: watch.Added, Object: c.represent(next.after)}, nil
		case c.selects(next.before):
			last := c.represent(next.before)
			last.SetResourceVersion(f.server.format(next.version))
			return watch.Event{Type: watch.Deleted, Object: last}, nil
		}
	}
	if len(f.backlog) == 0 {
		f.backlog = nil
	}
	return watch.Event{}, nil
}
