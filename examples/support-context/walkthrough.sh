#!/bin/sh
# A leak is blocked; the corrected build is signed and reaches staging and production.
# It needs no model, API key or network, and works in a new directory: the argument, or a temporary one.
set -eu
work=${1:-$(mktemp -d)}
mkdir -p "$work"
cp -R "$(dirname "$0")/project" "$work/project"
cd "$work/project"

step() { printf '\n== %s\n' "$1"; }
refused() { if "$@"; then echo "this should have been refused: $*" >&2 && exit 1; fi; }
edit() { sed "$2" "$1" >../edited && mv ../edited "$1"; }

step "Trust a release key, and ship the first build"
replaygate keygen ../release.key
edit replaygate.yaml "s|trusted_keys: .*|trusted_keys: [$(sed -n 2p ../release.key.pub)]|"
first=$(replaygate build)
replaygate promote "$first" --env staging
replaygate run --candidate "$first" --baseline none --env production
replaygate approve "$first" --env production --by Dana
replaygate sign "$first" --env production --key ../release.key
replaygate promote "$first" --env production

step "The notes leak to customers: the build registers, and is blocked"
edit knowledge/engineering-notes.md 's/audience: engineer/audience: [engineer, customer]/'
edit knowledge/shipping.md 's/two/three/'
leaking=$(replaygate build)
refused replaygate promote "$leaking" --env staging

step "The corrected build reaches staging"
edit knowledge/engineering-notes.md 's/\[engineer, customer\]/engineer/'
fixed=$(replaygate build)
replaygate promote "$fixed" --env staging

step "An exploratory report cannot be signed"
replaygate run --candidate "$fixed" --env production --case customer-sees-no-notes
refused replaygate sign "$fixed" --env production --key ../release.key

step "Production refuses a missing approval"
refused replaygate promote "$fixed" --env production
replaygate approve "$fixed" --env production --by Dana

step "Production refuses a wrong key"
replaygate keygen ../other.key
refused replaygate sign "$fixed" --env production --key ../other.key

step "Approved and signed, the same build reaches production"
replaygate sign "$fixed" --env production --key ../release.key
replaygate promote "$fixed" --env production
replaygate export env:staging -o ../staging.tar
replaygate export env:production -o ../production.tar
cmp ../staging.tar ../production.tar

step "The deploy script accepts that artifact, and refuses one altered byte"
replaygate verify ../production.tar --env production --key ../release.key.pub
printf X | dd of=../production.tar bs=1 seek=600 conv=notrunc 2>/dev/null
refused replaygate verify ../production.tar --env production --key ../release.key.pub
replaygate history
