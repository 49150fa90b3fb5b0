"""The features of `like=`, with some of them added, replaced, dropped or given class names."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from tfrecord_lite.features import advice
from tfrecord_lite.features.tfds_json import Leaf, leaves_in, open_node, with_content
from tfrecord_lite.interop.tfds.encoding import copied, is_sequence
from tfrecord_lite.interop.tfds.folder import Folder, is_under, side_file_stem
from tfrecord_lite.interop.tfds.inference import FeatureProfile, Node, has_values

FeaturePath: TypeAlias = tuple[str, ...]


class FeatureEdits:
    """Applies `features=` and `class_names=` to a folder's `features.json`, and to examples.

    Attributes:
        groups: Each dict of features that is not replaced, as a leaf in its place would be.
        inferred: The keys whose features come from the examples.
        kept: The leaves that are neither dropped nor inferred.
    """

    def __init__(
        self, model: Folder, features: Mapping[str, str | None], class_names: dict[str, list[str]]
    ) -> None:
        self._model, self._class_names = model, class_names
        self._dropped = {key for key, change in features.items() if change is None}
        labels = {leaf.key for leaf in model.leaves if leaf.classes is not None}
        self.inferred = (features.keys() - self._dropped) | (class_names.keys() - labels)
        self._redefined, self._edited = {*features}, self._dropped | self.inferred
        self._paths = {leaf.path[:n] for leaf in model.leaves for n in range(len(leaf.path) + 1)}
        self.groups = dict(self._groups_in(model.features, Leaf()))
        self._added: dict[FeaturePath, None] = {}
        self.profile = FeatureProfile(class_names=class_names, groups=self.groups)
        self.is_empty = not features and not class_names
        self._check_keys()
        if not self.inferred and self._dropped and not has_values(self.node()):
            raise ValueError("features= drops every feature. Keep at least one.")
        self.kept = [leaf for leaf in leaves_in(self.node()) if not self._is_edited(leaf.key)]

    def separate(self, value: Any, path: FeaturePath = ()) -> tuple[Any, Any]:
        """An example's values of the kept features, and those of the inferred ones."""
        if is_sequence(value):
            pairs = [self.separate(item, path) for item in value]
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if not isinstance(value, Mapping):
            return value, {}  # The encoder refuses it.
        kept, new = {}, {}
        for name, member in value.items():
            inner = (*path, name)
            key = "/".join(map(str, inner))
            if key in self._dropped:
                continue
            if inner in self.groups:
                kept[name], new[name] = self.separate(member, inner)
            elif key in self.inferred or (inner not in self._paths and self._holds_inferred(key)):
                self._added[inner] = None
                new[name] = copied(member)
            else:
                kept[name] = copied(member)
        return kept, new

    def node(self) -> Node:
        """The new `features.json`, with the inferred features that `profile` has seen so far."""
        return self._edit(self._model.features, ())

    def is_new(self, leaf: Leaf) -> bool:
        return any(leaf.path[: len(path)] == path for path in self._added)

    def outdated_files(self) -> set[str]:
        """The side files of features as they were, which TFDS would apply to the new ones."""
        stems = [side_file_stem(leaf) for leaf in self._model.leaves if self._is_edited(leaf.key)]
        return {stem + suffix for stem in stems for suffix in (".labels.txt", ".image.json")}

    def update_about(self, about: dict[str, Any]) -> None:
        """Remove from `dataset_info.json` what no longer holds."""
        about.pop("features", None)
        about.pop("schema", None)
        supervised = json.dumps(about.get("supervisedKeys"))
        if any(f": {json.dumps(key)}" in supervised for key in self._dropped):
            del about["supervisedKeys"]

    def _is_edited(self, key: str) -> bool:
        return any(is_under(key, edited) for edited in self._edited)

    def _holds_inferred(self, key: str) -> bool:
        return any(each.startswith(f"{key}/") for each in self.inferred)

    def _groups_in(self, node: Node, at: Leaf) -> Iterator[tuple[FeaturePath, Leaf]]:
        kind, content, is_proto = _opened(node)
        if kind in ("Sequence", "Dataset"):
            lengths = (*at.lengths, -1)
            axes = len(lengths) if kind == "Dataset" else at.dataset_axes
            yield from self._groups_in(
                content["feature"], Leaf(at.path, lengths, dataset_axes=axes)
            )
        elif kind == "FeaturesDict" and at.key not in self._edited:
            yield at.path, at
            for name, member in _members(content, is_proto).items():
                inner = Leaf((*at.path, name), at.lengths, dataset_axes=at.dataset_axes)
                yield from self._groups_in(member, inner)

    def _check_keys(self) -> None:
        paths = {"/".join(path): path for path in sorted(self._paths) if path}
        for key in sorted(self._edited):
            if key in self._dropped and key not in paths:
                others = advice.other_keys(key, paths)
                raise ValueError(f"like= has no feature {key!r} to drop. {others}")
            if key in paths and paths[key][:-1] not in self.groups:
                parent = "/".join(paths[key][:-1])
                if key in self._dropped or not self._is_edited(parent):
                    raise ValueError(
                        f"{key!r} is a part of {parent!r}, which changes only as a whole. Name "
                        "that in features= instead, and give it its new parts in the examples."
                    )

    def _edit(self, node: Node, path: FeaturePath) -> Node:
        kind, content, is_proto = _opened(node)
        names = self._class_names.get("/".join(path))
        if kind in ("Sequence", "Dataset"):
            content = content | {"feature": self._edit(content["feature"], path)}
        elif kind == "FeaturesDict":
            members = self._edit_members(_members(content, is_proto), path)
            content = {"features": members} if is_proto else members
        elif names and kind == "ClassLabel":
            content = {"num_classes": len(names)}
        elif names and kind == "LabeledImage":
            count = {"label": {"numClasses": len(names)}} if is_proto else {"labels": len(names)}
            content = content | count
        else:
            return node
        return with_content(node, content)

    def _edit_members(self, members: dict[str, Node], path: FeaturePath) -> dict[str, Node]:
        result = {}
        for name, member in members.items():
            if "/".join((*path, name)) not in self._edited:
                edited = self._edit(member, (*path, name))
                # A dict goes with its last member: TFDS cannot read an empty one in a sequence.
                if has_values(edited) or not has_values(member):
                    result[name] = edited
        for added in self._added:
            if added[:-1] == path:
                node = result[added[-1]] = self.profile.node_at(added)
                description = members.get(added[-1], {}).get("description")
                if description and "/".join(added) not in self._redefined:
                    node["description"] = description
        return result


def _opened(node: Node) -> tuple[str, dict[str, Any], bool]:
    class_name, content, is_proto = open_node(node)
    is_standard = class_name.startswith("tensorflow_datasets.")
    return class_name.split(".")[-1] if is_standard else "", content, is_proto


def _members(content: dict[str, Any], is_proto: bool) -> dict[str, Node]:
    members: dict[str, Node] = content.get("features", {}) if is_proto else content
    return members
