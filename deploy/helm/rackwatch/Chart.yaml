apiVersion: v2
name: rackwatch
description: Finds failing GPUs, throttling and coolant faults
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
