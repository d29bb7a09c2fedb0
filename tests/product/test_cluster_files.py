"""The files for `ray up`. No machine and no cloud is contacted."""

import re
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config
from support import CHECKOUT, command

from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.cluster.launch import check_cluster_file


def filled(name, **values):
    text = (CHECKOUT / name).read_text()
    Path(name).write_text(re.sub(r"FILL_IN_(\w+)", lambda m: values.get(m[1], "x"), text))
    return Path(name)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "placeholders"), [("cluster.yaml", 5), ("cluster-lab.yaml", 4)])
def test_a_file_fits_rays_schema_and_each_missing_value_is_named(name, placeholders):
    validate_config(prepare_config(yaml.safe_load((CHECKOUT / name).read_text())))
    with pytest.raises(ShiftlabError) as refusal:
        check_cluster_file(CHECKOUT / name)
    missing = re.findall(r"line \d+: replace (\w+)", str(refusal.value))
    assert len(missing) == placeholders
    assert all(each in (CHECKOUT / "docs/clusters.md").read_text() for each in missing)
    assert command("cluster", filled(name)).returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("SecurityGroupIds", "Other", "gpu has no SecurityGroupIds"),
        ("IamInstanceProfile", "Other", "head has no IamInstanceProfile"),
        ("auth_mode: token", "auth_mode: disabled", "whoever reaches a port"),
        ("127.0.0.1", "0.0.0.0", "every interface"),
        ("minutes: 5", "minutes: soon", "idle_timeout_minutes: 'soon' is not"),
        ("type: aws", "type: moon", "moon"),
        ("provider:", "provder:", "'provider' is missing"),
    ],
)
def test_a_wrong_or_open_file_is_refused(old, new, message):
    path = filled("cluster.yaml")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ShiftlabError, match=message):
        check_cluster_file(path)


@pytest.mark.slow
def test_rays_aws_provider_launches_the_nodes_and_opens_nothing(aws, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # for the key pair
    ec2, iam = aws.client("ec2"), aws.client("iam")
    group = ec2.create_security_group(GroupName="shiftlab", Description="ours")["GroupId"]
    iam.create_instance_profile(InstanceProfileName="head")
    values = {"region": "us-east-1", "security_group_id": group, "instance_profile": "head"}
    path = filled("cluster.yaml", ami=ec2.describe_images()["Images"][0]["ImageId"], **values)
    groups = ec2.describe_security_groups()["SecurityGroups"]

    config = AWSNodeProvider.bootstrap_config(prepare_config(yaml.safe_load(path.read_text())))
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for kind in config["available_node_types"].values():
        provider.create_node(kind["node_config"], {}, 1)

    nodes = [r["Instances"][0] for r in ec2.describe_instances()["Reservations"]]
    assert ["IamInstanceProfile" in node for node in nodes] == [True, False]
    assert {each["GroupId"] for node in nodes for each in node["SecurityGroups"]} == {group}
    assert ec2.describe_security_groups()["SecurityGroups"] == groups
    assert not iam.list_roles()["Roles"]
    (gpu,) = ec2.describe_instance_types(InstanceTypes=[nodes[1]["InstanceType"]])["InstanceTypes"]
    has = {"CPU": gpu["VCpuInfo"]["DefaultVCpus"], "GPU": gpu["GpuInfo"]["Gpus"][0]["Count"]}
    workers = config["available_node_types"]["gpu"]
    assert (workers["resources"], workers["min_workers"], workers["max_workers"]) == (has, 0, 4)
