# An agent job for your own repository: copy it to .github/workflows/. It expects a valet.toml
# whose secret comes from the variable TRACKER_TOKEN, and mcp-valet's git URL in MCP_VALET_GIT.
name: Agent

# Not on pull requests: whoever can change valet.toml can send its secrets anywhere.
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
          npm install --global @anthropic-ai/claude-code
      - name: Allow confinement, and close the ways to root
        run: |
          # Ubuntu keeps user namespaces from plain users.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          # This job's user may use Docker, and through it read any process.
          sudo systemctl stop docker.socket docker.service
      - name: Run the agent
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TRACKER_TOKEN: ${{ secrets.TRACKER_TOKEN }}
          TASK: ${{ inputs.task }}
        run: printf %s "$TASK" | mcp-valet run -- claude -p
      - name: Show what it called
        if: always()
        run: mcp-valet audit
