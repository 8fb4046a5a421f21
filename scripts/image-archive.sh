# shellcheck shell=bash
# Writes container images as `docker save` does, which Docker, containerd, kind and skopeo all read.

# pack_layer FOLDER FILE
pack_layer() {
  tar --create --file "$2" --directory "$1" --sort=name --numeric-owner --owner=0 --group=0 --mtime=@0 .
}

# write_image FILE NAME:TAG CONFIG_JSON LAYER_FILE...: the layers are plain tar files, lowest first.
write_image() {
  local file=$1 name=$2 config=$3 folder layer digest digests=()
  shift 3
  folder=$(mktemp -d)
  for layer in "$@"; do
    digest=$(sha256sum <"$layer" | cut -d' ' -f1)
    ln -s "$(realpath "$layer")" "$folder/$digest.tar"
    digests+=("$digest")
  done
  jq -n --argjson config "$config" '{architecture: "amd64", os: "linux",
    config: ({Env: ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]} + $config),
    rootfs: {type: "layers", diff_ids: ["sha256:" + $ARGS.positional[]]}}' --args "${digests[@]}" >"$folder/config.json"
  jq -n --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: [$ARGS.positional[] + ".tar"]}]' \
    --args "${digests[@]}" >"$folder/manifest.json"
  (cd "$folder" && tar --create --dereference -- *) >"$file"
  rm -r "$folder"
}
