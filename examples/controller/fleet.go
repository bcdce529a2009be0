package main

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

var fleetKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Fleet"}

// A Fleet owns some ConfigMaps with generated names, and a database in a cloud.
type Fleet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              FleetSpec   `json:"spec"`
	Status            FleetStatus `json:"status,omitzero"`
}

// FleetSpec is what the user wants.
type FleetSpec struct {
	Children int `json:"children"`
}

// FleetStatus is what the controller has seen.
type FleetStatus struct {
	Children   int    `json:"children"`
	Database   string `json:"database,omitempty"` // Waiting, Ready or Failed
	Message    string `json:"message,omitempty"`
	Checkpoint string `json:"checkpoint,omitempty"` // of the wait for the database
}

// FleetList is a list of Fleets.
type FleetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Fleet `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (f *Fleet) DeepCopyObject() runtime.Object {
	c := *f
	f.ObjectMeta.DeepCopyInto(&c.ObjectMeta)
	return &c
}

// DeepCopyObject implements runtime.Object.
func (l *FleetList) DeepCopyObject() runtime.Object {
	c := &FleetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for _, f := range l.Items {
		c.Items = append(c.Items, *f.DeepCopyObject().(*Fleet))
	}
	return c
}

func newScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(corev1.AddToScheme(s))
	s.AddKnownTypes(fleetKind.GroupVersion(), &Fleet{}, &FleetList{})
	metav1.AddToGroupVersion(s, fleetKind.GroupVersion())
	return s
}
