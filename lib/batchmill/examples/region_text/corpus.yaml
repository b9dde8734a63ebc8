corpus: farm_googlecc
corpus_file: corpus.tsv
image_label_path: {farm: labels/farm, googlecc: labels/googlecc}
image_feature_path: {farm: features/farm, googlecc: features/googlecc}
