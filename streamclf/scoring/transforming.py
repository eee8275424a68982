from streamclf.scoring.answers import transform as transform
