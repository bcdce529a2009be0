apiVersion: example.com/v1
kind: Fleet
metadata:
  name: demo
spec:
  children: 5
