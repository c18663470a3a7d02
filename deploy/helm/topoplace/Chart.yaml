apiVersion: v2
name: topoplace
description: Sends pods only to nodes whose kubelet will admit them
type: application
version: 0.1.0
appVersion: 0.1.0
# Agents prove which node they are on with a claim that tokens carry from 1.30 on.
kubeVersion: ">=1.30.0-0"
