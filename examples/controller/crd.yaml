apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleets.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Fleet, plural: fleets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Children, type: integer, jsonPath: .status.children}
        - {name: Database, type: string, jsonPath: '.status.conditions[?(@.type=="DatabaseReady")].reason'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="DatabaseReady")].message'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                children: {type: integer, minimum: 0, maximum: 100}
            status:
              type: object
              properties:
                children: {type: integer}
                observedGeneration: {type: integer}
                waitingSince: {type: string, format: date-time}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
