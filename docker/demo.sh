#!/bin/sh
# Fit, evaluate and predict the flights on the cluster at DASK_SCHEDULER_ADDRESS: demo.sh FOLDER
set -eux
python -m pipelines.flights "$1/flights"
streamclf fit "$1/flights" --where 'month <= 8' --label 'arr_delay > 15' \
    --features carrier,origin,dest,distance,dep_delay,time_hour -o "$1/late" --overwrite
streamclf evaluate "$1/late" "$1/flights" --where 'month > 8' --require 'accuracy >= 0.85'
streamclf predict "$1/late" "$1/flights" --where 'month == 12' --keep carrier,flight,time_hour \
    -o "$1/predictions" --overwrite
