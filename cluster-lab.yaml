# A Ray cluster on your own machines. Each needs sshd, rsync and Python 3.14.
# Replace each value that starts with FILL_IN, as docs/clusters.md describes. Then, in this folder:
#
#   shiftlab cluster cluster-lab.yaml
#   ray up cluster-lab.yaml --disable-usage-stats
cluster_name: shiftlab-lab
auth_mode: token

provider:
  type: local
  head_ip: FILL_IN_head_ip
  worker_ips: [FILL_IN_worker_ips]  # may be empty
auth:
  ssh_user: FILL_IN_user
  ssh_private_key: FILL_IN_key_file  # Ray copies it to the head, so make one for this purpose

file_mounts:
  ~/shiftlab: .
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]

setup_commands:
  - python3.14 -I -m venv ~/.shiftlab-venv
  - ~/.shiftlab-venv/bin/pip install -c ~/shiftlab/constraints.txt "$HOME/shiftlab[cluster]"
  - grep -q shiftlab-venv ~/.bashrc || echo 'source ~/.shiftlab-venv/bin/activate' >> ~/.bashrc

# `ray stop` ends every Ray process of this user on the machine.
head_start_ray_commands:
  - ray stop
  # The second autoscaler, Ray's default, never starts a worker with this provider.
  - RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL= ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
