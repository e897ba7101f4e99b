name: trial
