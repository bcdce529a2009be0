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
        - {name: Database, type: string, jsonPath: .status.database}
        - {name: Message, type: string, jsonPath: .status.message}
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
                database: {type: string}
                message: {type: string}
                checkpoint: {type: string, maxLength: 128}
