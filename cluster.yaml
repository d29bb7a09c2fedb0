# A Ray cluster on AWS: a CPU head, and GPU workers that are there only while they have work.
# Replace each value that starts with FILL_IN, as docs/clusters.md describes. Then, in this folder:
#
#   shiftlab cluster cluster.yaml
#   ray up cluster.yaml --disable-usage-stats
cluster_name: shiftlab
auth_mode: token
max_workers: &most 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: FILL_IN_region
  cache_stopped_nodes: false  # stopped nodes would go on costing for their disks
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no training
    node_config:
      <<: &every_node
        ImageId: FILL_IN_ami  # Ubuntu 24.04 with NVIDIA's driver 580 or later
        # Without a group of your own, Ray makes one that opens SSH to the world.
        SecurityGroupIds: [FILL_IN_security_group_id]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}}
      InstanceType: m6i.2xlarge
      # Without a profile of your own, Ray grants all of EC2 and S3. Workers need none.
      IamInstanceProfile: {Name: FILL_IN_instance_profile}
  gpu:
    min_workers: 0
    max_workers: *most
    resources: {CPU: 4, GPU: 1}  # as the instance type has
    node_config:
      <<: *every_node
      InstanceType: g6.xlarge  # the account's quota for G instances must allow 4 vCPUs for each

file_mounts:
  ~/shiftlab: .
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]

setup_commands:
  - python3 -m ensurepip --version || (sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv)
  # Ubuntu 24.04 has an older Python, so uv fetches 3.14.
  - python3 -I -m venv ~/.uv-venv && ~/.uv-venv/bin/pip install uv
  - ~/.uv-venv/bin/uv venv --allow-existing --seed --python 3.14 ~/.shiftlab-venv
  - ~/.shiftlab-venv/bin/pip install -c ~/shiftlab/constraints.txt "$HOME/shiftlab[cluster]"
  - grep -q shiftlab-venv ~/.bashrc || echo 'source ~/.shiftlab-venv/bin/activate' >> ~/.bashrc
head_setup_commands:
  # Runs go to the bucket, so that they outlast the head.
  - sed -i /SHIFTLAB_RUNS/d ~/.bashrc && echo 'export SHIFTLAB_RUNS=s3://FILL_IN_bucket/runs' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL= ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
