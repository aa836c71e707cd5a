# An agent job for your own repository: copy it to .github/workflows/. It expects mcp-valet's git
# URL in the variable MCP_VALET_GIT. Install your own server in place of `tracker-mcp-server`.
name: Agent

# Not on pull requests: whoever can change this file can send its secrets anywhere.
on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent should do
        required: true

permissions:
  contents: read

jobs:
  agent:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install
        env:
          URL: ${{ vars.MCP_VALET_GIT }}
        run: |
          cargo install --locked --git "$URL" mcp-valet
          sudo install ~/.cargo/bin/mcp-valet /usr/local/bin/
          npm install --global @anthropic-ai/claude-code
      # This job's own user has sudo, Docker and a systemd: each is a way to root.
      - name: Give the agent and the server users of their own
        run: |
          sudo useradd --create-home --user-group agent
          sudo useradd --create-home --user-group tracker
          # Later steps run programs from these folders, which the image lets anybody write.
          sudo chmod -R go-w /opt /usr/local /usr/share
          chmod go= ~
          # A copy, since the checkout's last step runs git in the original.
          sudo cp -R . /srv/work
          sudo chown -R agent: /srv/work
          sudo tee /etc/valet.toml <<'END'
          agent = { user = "agent", isolation = "require", protect = ["sockets"] }
          secrets.tracker = { env = "TRACKER_TOKEN" }
          unattended = true

          [servers.tracker]
          command = "tracker-mcp-server"
          user = "tracker"
          env = { TRACKER_TOKEN = "${secret:tracker}" }
          allow = ["get_*", "list_*"]
          required = true
          END
      # Whatever you add after this step must run nothing from /srv/work, not even git.
      - name: Run the agent
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TRACKER_TOKEN: ${{ secrets.TRACKER_TOKEN }}
          TASK: ${{ inputs.task }}
        run: |
          cd /srv/work
          printf %s "$TASK" | sudo --preserve-env=ANTHROPIC_API_KEY,TRACKER_TOKEN \
            mcp-valet run --config /etc/valet.toml -- claude -p
      - name: Show what it called
        if: always()
        run: sudo mcp-valet audit
