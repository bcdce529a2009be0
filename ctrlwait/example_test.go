package ctrlwait_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

// Each Service gets one ConfigMap with a generated name, however stale the cache.
func Example() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	c := ctrlwait.Client(mgr.GetClient(), mgr.GetAPIReader())
	r := ctrlwait.Reconciler(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		var service corev1.Service
		if err := c.Get(ctx, req.NamespacedName, &service); err != nil || service.DeletionTimestamp != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		var children corev1.ConfigMapList
		labels := client.MatchingLabels{"example.com/service": string(service.UID)}
		if err := c.List(ctx, &children, client.InNamespace(req.Namespace), labels); err != nil || len(children.Items) > 0 {
			return ctrl.Result{}, err // a *PendingError is returned like any other
		}
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, GenerateName: req.Name + "-", Labels: labels}}
		if err := ctrl.SetControllerReference(&service, child, c.Scheme()); err != nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{}, c.Create(ctx, child)
	}))
	if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}).Owns(&corev1.ConfigMap{}).Complete(r); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// The fake client can stand for both the cache and the server. Here a second one
// stands for a cache that has yet to hear of anything.
func ExamplePendingError() {
	server, cache := fake.NewClientBuilder().Build(), fake.NewClientBuilder().Build()
	c := ctrlwait.Client(interceptor.NewClient(cache, interceptor.Funcs{
		Create: func(ctx context.Context, _ client.WithWatch, obj client.Object, _ ...client.CreateOption) error {
			return server.Create(ctx, obj)
		},
	}), server)
	r := ctrlwait.Reconciler(reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "settings"}}
		err := c.Get(ctx, client.ObjectKeyFromObject(child), child)
		if pending, ok := errors.AsType[*ctrlwait.PendingError](err); ok {
			fmt.Println("waiting for", pending.Kind.Kind, pending.Key)
		} else if apierrors.IsNotFound(err) {
			fmt.Println("creating")
			err = c.Create(ctx, child)
		}
		return ctrl.Result{}, err
	}))

	for range 2 {
		result, err := r.Reconcile(context.Background(), ctrl.Request{})
		fmt.Println("requeued:", result.RequeueAfter > 0, err)
	}
	// Output:
	// creating
	// requeued: false <nil>
	// waiting for ConfigMap default/settings
	// requeued: true <nil>
}

func ExampleSource() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	var lookups wait.Async[[]string]
	r := reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		var service corev1.Service
		if err := mgr.GetClient().Get(ctx, req.NamespacedName, &service); err != nil {
			if apierrors.IsNotFound(err) {
				lookups.Forget(wait.Owner{Key: req.String()})
			}
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		host := service.Spec.ExternalName
		if host == "" {
			lookups.Forget(ctrlwait.OwnerOf(&service))
			return ctrl.Result{}, nil
		}
		addresses, done, err := lookups.Ensure(ctx, ctrlwait.OwnerOf(&service), host, func(ctx context.Context) ([]string, error) {
			return wait.DoValue(ctx, wait.Policy{Name: "DNS", Timeout: time.Hour}, func(ctx context.Context) ([]string, error) {
				return net.DefaultResolver.LookupHost(ctx, host)
			})
		})
		if done {
			ctrl.LoggerFrom(ctx).Info("looked up", "addresses", addresses, "error", err)
		}
		return ctrl.Result{}, nil // Source queues the request when the wait ends
	})
	if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}).WatchesRawSource(ctrlwait.Source(&lookups)).Complete(r); err != nil {
		log.Fatal(err)
	}
}

func ExampleOwnerOf() {
	fmt.Printf("%+v\n", ctrlwait.OwnerOf(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "6f1c"}}))
	// Output: {Key:default/web UID:6f1c}
}

func ExampleRateLimiter() {
	options := controller.Options{RateLimiter: ctrlwait.RateLimiter(wait.Policy{Interval: time.Second, MaxInterval: 5 * time.Second})}
	for range 4 {
		fmt.Println(options.RateLimiter.When(ctrl.Request{}))
	}
	// Output:
	// 1s
	// 2s
	// 4s
	// 5s
}

func ExampleObserver() {
	wait.SetDefaultObserver(ctrlwait.Observer())
}
