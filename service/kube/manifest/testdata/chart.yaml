---
# Source: shop/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop
---
# Source: shop/templates/ingress.yaml
---
# Source: shop/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  ports:
    - port: 80
---
# Source: shop/templates/web.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  annotations:
    topoplace/alignment: single-numa-node
spec:
  replicas: 3
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
        version: "1.10"
    spec:
      nodeSelector:
        generation: "3"
      tolerations:
        - key: dedicated
          operator: Exists
      containers:
        - name: app
          image: example.com/web:1.10
          ports:
            - containerPort: 8080
              hostPort: 8080
          resources:
            limits:
              cpu: "4"
              memory: 8Gi
---
# Source: shop/templates/cache.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
spec:
  replicas: 2
  template:
    metadata:
      labels:
        app: cache
    spec:
      containers:
        - name: cache
          image: example.com/cache:7
          resources:
            requests:
              cpu: 500m
              memory: 2Gi
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        resources:
          requests:
            storage: 10Gi
---
# Source: shop/templates/tests/connection.yaml
apiVersion: v1
kind: Pod
metadata:
  name: shop-test
  annotations:
    "helm.sh/hook": test
spec:
  containers:
    - name: wget
      image: busybox
