image: app:1
replicas: 2
mode: calm
