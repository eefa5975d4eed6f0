#!/usr/bin/env bash
# Makes the datasets of the shipped models: make_data.sh city|lidar SOURCES OUT [PERCENT]
# SOURCES holds the cities/ and worlds/ that models/README.md lists.
set -euo pipefail
model=$1 cities=$2/cities worlds=$2/worlds out=$3 percent=${4:-100}

main=("$cities/manhattan/midtown.osm.pbf" "$cities/paris/centre_west.osm.pbf@box=2.282,48.85,2.330,48.879")
others=(
  "$cities/boston/back_bay.osm.pbf"
  "$cities/edinburgh/old_town_buildings.geojson+$cities/edinburgh/old_town_streets.json"
  "$cities/munich/altstadt.osm.pbf"
  "$cities/porto/centre.osm.pbf"
  "$cities/tokyo/shibuya_buildings.geojson+$cities/tokyo/shibuya_streets.geojson"
)
held_out=("$cities/moscow/chistye_prudy.osm.pbf" "$cities/berlin/mitte.osm")
indoors=("$worlds/parking_garage/model.sdf" "$worlds/small_warehouse/worlds/small_warehouse.world")

part() { echo $(($1 * percent / 100 + 1)); }
seeds() { echo "procedural:$1-$(($1 + $(part "$2")))"; }
dataset() { # NAME, then sources and options.
  isovist-wm dataset --out "$out/$model-$1" --split train --workers "${WORKERS:-2}" "${@:2}"
}

if [[ $model == city ]]; then
  dataset main "${main[@]}" --plain --frames 28 --walks "$(part 2000)"
  dataset others "${others[@]}" --plain --frames 28 --walks "$(part 900)"
  dataset procedural "$(seeds 10000 160)" --plain --frames 28 --walks 10
  dataset varied "${main[@]}" "${others[@]}" "${indoors[@]}" --varied --frames 28 --walks "$(part 100)"
  dataset cluttered "$(seeds 20000 80)" --varied --clutter --frames 28 --walks 6
  dataset validation "${held_out[@]}" --plain --frames 28 --walks 100 --split validation
else
  scans=(--sensor random --frames 40)
  dataset cities "${main[@]}" "${others[@]}" "${scans[@]}" --singles --walks "$(part 15)"
  dataset procedural "$(seeds 30000 52)" "${scans[@]}" --walks 2
  dataset offices "$(seeds 70000 18):office" "${scans[@]}" --walks 2
  dataset indoors "${indoors[@]}" "${scans[@]}" --walks "$(part 9)"
  dataset handheld "${indoors[0]}" "$(seeds 50000 8):hall" --sensor os0-64 --frames 40 --walks 2
  dataset livox "$(seeds 60000 4)" --sensor livox-mid100 --frames 40 --walks 2
  dataset ideal "${main[@]}" "${others[@]}" --grid lidar --plain --singles --frames 256 --walks "$(part 5)"
  dataset halls "$(seeds 40000 26):hall" --grid lidar --plain --singles --frames 64 --walks 1
  dataset validation "${held_out[@]}" "${scans[@]}" --singles --walks "$(part 9)" --split validation
fi
