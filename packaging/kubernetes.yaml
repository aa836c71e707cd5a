# One attempt as a Job. mcp-valet is a sidecar, and only the sidecar mounts the Secret:
#
#   kubectl create secret generic mcp-credentials --from-file=GITHUB_TOKEN=./token
#   kubectl apply -f packaging/kubernetes.yaml
#
# Replace both images. The first is packaging/Dockerfile plus your servers; the second holds the
# agent, whose own key and workspace are yours to add. Sidecars need Kubernetes 1.29, and
# `network` needs Linux 6.7 on the node.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mcp-attempt
data:
  valet.toml: |
    bearer = { file = "/run/bearer/token" }
    credentials_dir = "/run/credentials"
    unattended = true

    # The server gets a placeholder, and can reach no other host.
    [secrets]
    github = { file = "/run/credentials/GITHUB_TOKEN", hosts = ["api.github.com"] }

    [servers.github]
    command = "github-mcp-server"
    args = ["stdio"]
    env = { GITHUB_PERSONAL_ACCESS_TOKEN = "${secret:github}" }
    network = []
    allow = ["get_*", "list_*"]
    port = 7801
    required = true
  mcp.json: |
    {"mcpServers": {"github": {
      "type": "http",
      "url": "http://127.0.0.1:7801/mcp",
      "headers": {"Authorization": "Bearer ${MCP_VALET_BEARER}"}
    }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: mcp-attempt
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 3600
  template:
    spec:
      restartPolicy: Never
      # With a token the agent might ask the API server for the Secret.
      automountServiceAccountToken: false
      shareProcessNamespace: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: bearer
          image: mcp-valet-with-servers
          command: [sh, -c, "head -c 32 /dev/urandom | base64 > /run/bearer/token"]
          securityContext: &valet
            runAsUser: 10001
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: bearer, mountPath: /run/bearer }
        # Starts before the agent, and gets SIGTERM when the agent has ended.
        - name: valet
          restartPolicy: Always
          image: mcp-valet-with-servers
          # The events go to the log, and to a file for `ready` below.
          command:
            - sh
            - -c
            - |
              rm -f /run/state/pipe; mkfifo /run/state/pipe
              tee -a /run/state/events </run/state/pipe &
              mcp-valet serve --no-stdin --config /run/attempt/valet.toml >/run/state/pipe &
              trap 'kill $!' TERM
              wait $!; wait $!; status=$?  # SIGTERM cuts the first short
              wait; touch /run/state/ended; exit $status
          env:
            - { name: MCP_VALET_STATE_DIR, value: /run/state/mcp-valet }
          securityContext: *valet
          volumeMounts:
            - { name: attempt, mountPath: /run/attempt, readOnly: true }
            - { name: bearer, mountPath: /run/bearer, readOnly: true }
            - { name: credentials, mountPath: /run/credentials, readOnly: true }
            - { name: state, mountPath: /run/state }
        # Holds the agent back until every server has answered or failed. A probe would not do: a
        # sidecar that fails is restarted until the deadline, but this container fails the Job.
        - name: ready
          image: mcp-valet-with-servers
          command:
            - timeout
            - "300"
            - sh
            - -c
            - |
              until grep -qs '^{"event":"ready"' /run/state/events; do
                if [ -e /run/state/ended ]; then cat /run/state/events; exit 1; fi
                sleep 0.2
              done
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: *valet
          volumeMounts:
            - { name: state, mountPath: /run/state, readOnly: true }
      containers:
        - name: agent
          image: your-agent
          command:
            - sh
            - -c
            - |
              export MCP_VALET_BEARER=`cat /run/bearer/token`
              exec claude -p "$TASK" --mcp-config /run/attempt/mcp.json \
                --strict-mcp-config --allowedTools mcp__github
          env:
            - { name: TASK, value: Summarise the open issues. }
            - { name: NO_PROXY, value: 127.0.0.1 }
          securityContext:
            runAsUser: 10002
            runAsGroup: 10002
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: attempt, mountPath: /run/attempt, readOnly: true }
            - { name: bearer, mountPath: /run/bearer, readOnly: true }
      volumes:
        - { name: attempt, configMap: { name: mcp-attempt } }
        - { name: bearer, emptyDir: { medium: Memory } }
        # Optional, so that a missing Secret fails the Job and does not leave the pod pending.
        - { name: credentials, secret: { secretName: mcp-credentials, optional: true } }
        - { name: state, emptyDir: {} }
