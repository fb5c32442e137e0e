# `docker compose up cpu` or `docker compose up gpu`. docs/server.md explains the variables.
x-server: &server
  command: ${LAYERSCOPE_MODELS:-lenet} --advertise ${LAYERSCOPE_HOST:-127.0.0.1}:${LAYERSCOPE_PORT:-50051}
  environment:
    LAYERSCOPE_TOKEN: ${LAYERSCOPE_TOKEN:-}
  ports:
    - ${LAYERSCOPE_HOST:-127.0.0.1}:${LAYERSCOPE_PORT:-50051}:50051
  volumes:
    - data:/data
    - ${LAYERSCOPE_MODEL_DIR:-models}:/models:ro
    - ${LAYERSCOPE_CHECKPOINT_DIR:-checkpoints}:/checkpoints:ro
  init: true
  restart: on-failure
  # Longer than --drain-seconds.
  stop_grace_period: 35s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  cpu:
    <<: *server
    image: layerscope:cpu
    build: .
  gpu:
    <<: *server
    image: layerscope:gpu
    profiles: [gpu]
    build:
      context: .
      args:
        TORCH_INDEX: ""
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  data:
  models:
  checkpoints:
