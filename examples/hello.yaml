# A stateless web server. It calls no other service, so each member can serve alone, and its six
# replicas can be divided over the fleet.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
data:
  index.html: Hello from a federation.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 6
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      containers:
      - name: web
        image: nginx:1.29
        ports:
        - containerPort: 80
        resources:
          requests: {cpu: 10m, memory: 16Mi}
        volumeMounts:
        - {name: page, mountPath: /usr/share/nginx/html}
      volumes:
      - name: page
        configMap: {name: hello}
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  type: LoadBalancer
  selector: {app: hello}
  ports:
  - port: 80
