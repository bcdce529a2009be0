package ctrlwait_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientsetfake "k8s.io/client-go/kubernetes/fake"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

// Each Service gets one ConfigMap with a generated name, although the cache lags.
func Example() {
	mgr, err := ctrlwait.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}) // was ctrl.NewManager
	if err != nil {
		log.Fatal(err)
	}
	c := mgr.GetClient()
	r := reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		var service corev1.Service
		if err := c.Get(ctx, req.NamespacedName, &service); err != nil || service.DeletionTimestamp != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		var children corev1.ConfigMapList
		labels := client.MatchingLabels{"example.com/service": string(service.UID)}
		if err := c.List(ctx, &children, client.InNamespace(req.Namespace), labels); err != nil || len(children.Items) > 0 {
			return ctrl.Result{}, err
		}
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, GenerateName: req.Name + "-", Labels: labels}}
		if err := ctrl.SetControllerReference(&service, child, c.Scheme()); err != nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{}, c.Create(ctx, child)
	})
	err = ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}).Owns(&corev1.ConfigMap{}).Complete(r)
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// Client and Reconciler are for a manager that someone else has made.
func ExampleClient() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	c := ctrlwait.Client(mgr.GetClient(), mgr.GetAPIReader())
	r := reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		return ctrl.Result{}, c.List(ctx, &corev1.ConfigMapList{}, client.InNamespace(req.Namespace))
	})
	err = ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}).Complete(ctrlwait.Reconciler(r))
	if err != nil {
		log.Fatal(err)
	}
}

// The fake client can stand for both the cache and the server. Here a second one
// stands for a cache whose watch has stalled.
func ExamplePendingError() {
	server := fake.NewClientBuilder().Build()
	cache := fake.NewClientBuilder().Build()
	c := ctrlwait.Client(interceptor.NewClient(cache, interceptor.Funcs{
		Create: func(ctx context.Context, _ client.WithWatch, obj client.Object, _ ...client.CreateOption) error {
			return server.Create(ctx, obj)
		},
	}), server)
	r := ctrlwait.Reconciler(reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		var children corev1.ConfigMapList
		err := c.List(ctx, &children)
		var pending *ctrlwait.PendingError
		if errors.As(err, &pending) {
			fmt.Println("waiting for", pending.Kind.Kind, pending.Key)
		} else if err == nil && len(children.Items) == 0 {
			fmt.Println("creating")
			err = c.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "settings"}})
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

func ExampleForObject() {
	ctx := context.Background()
	clientset := clientsetfake.NewClientset(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}, Status: corev1.PodStatus{PodIP: "10.0.0.7"},
	})

	get := func(ctx context.Context) (*corev1.Pod, error) {
		return clientset.CoreV1().Pods("default").Get(ctx, "web", metav1.GetOptions{})
	}
	pod, err := ctrlwait.ForObject(ctx, wait.Policy{Timeout: time.Minute}, get, func(pod *corev1.Pod) (bool, error) {
		return pod.Status.PodIP != "", nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pod.Status.PodIP)
	// Output: 10.0.0.7
}

func ExampleForCondition() {
	ctx := context.Background()
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "backup"}}
	job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue, Reason: "BackoffLimitExceeded"}}
	c := fake.NewClientBuilder().WithObjects(job).Build()

	job, err := ctrlwait.ForCondition(ctx, wait.Policy{Timeout: time.Hour}, ctrlwait.Getter(c, job), "Complete", "Failed")

	var failure *wait.Error
	if errors.As(err, &failure) {
		fmt.Println(job.Name, failure.Note)
	}
	// Output: backup Failed=True (BackoffLimitExceeded)
}

// A Deployment fails by a condition that is False.
func ExampleForCondition_deployment() {
	ctx := context.Background()
	web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}}
	web.Status.Conditions = []appsv1.DeploymentCondition{{Type: "Progressing", Status: "False", Reason: "ProgressDeadlineExceeded"}}
	c := fake.NewClientBuilder().WithObjects(web).Build()

	web, err := ctrlwait.ForCondition(ctx, wait.Policy{Timeout: time.Hour}, ctrlwait.Getter(c, web), "Available", "Progressing=False")

	var failure *wait.Error
	if errors.As(err, &failure) {
		fmt.Println(web.Name, failure.Note)
	}
	// Output: web Progressing=False (ProgressDeadlineExceeded)
}

func ExampleForDeletion() {
	ctx := context.Background()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}}
	c := fake.NewClientBuilder().WithObjects(pod).Build()
	if err := c.Delete(ctx, pod); err != nil {
		log.Fatal(err)
	}

	err := ctrlwait.ForDeletion(ctx, wait.Policy{Timeout: time.Minute}, ctrlwait.Getter(c, pod), pod.UID)

	fmt.Println(err)
	// Output: <nil>
}

func ExampleGetter() {
	name := metav1.ObjectMeta{Namespace: "default", Name: "settings"}
	c := fake.NewClientBuilder().WithObjects(&corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"mode": "fast"}}).Build()

	get := ctrlwait.Getter(c, &corev1.ConfigMap{ObjectMeta: name})

	settings, err := get(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(settings.Data["mode"])
	// Output: fast
}

func ExampleSource() {
	mgr, err := ctrlwait.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	var lookups wait.Async[[]string]
	r := reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		var service corev1.Service
		if err := mgr.GetClient().Get(ctx, req.NamespacedName, &service); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err) // the manager forgets a deleted owner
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
	options := controller.Options{RateLimiter: ctrlwait.RateLimiter(wait.Policy{Interval: 10 * time.Millisecond, MaxInterval: 50 * time.Millisecond})}
	for range 4 {
		pause := options.RateLimiter.When(ctrl.Request{})
		fmt.Println(pause)
		time.Sleep(pause)
	}
	// Output:
	// 10ms
	// 20ms
	// 40ms
	// 50ms
}

func ExampleObserver() {
	wait.SetDefaultObserver(ctrlwait.Observer())
}
