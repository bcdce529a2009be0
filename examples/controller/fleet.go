package main

import (
	"slices"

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
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Children           int                `json:"children"`
	WaitingSince       *metav1.Time       `json:"waitingSince,omitempty"` // for the database
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

func (s FleetStatus) clone() FleetStatus {
	s.WaitingSince = s.WaitingSince.DeepCopy()
	s.Conditions = slices.Clone(s.Conditions)
	return s
}

// FleetList is a list of Fleets.
type FleetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Fleet `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (f *Fleet) DeepCopyObject() runtime.Object {
	return &Fleet{f.TypeMeta, *f.ObjectMeta.DeepCopy(), f.Spec, f.Status.clone()}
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
