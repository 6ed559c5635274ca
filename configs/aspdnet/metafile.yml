Collections:
  - Name: ASPDNet
    README: configs/aspdnet/README.md
    Paper:
      Title: "Counting from Sky: A Large-scale Dataset for Remote Sensing Object Counting and A Benchmark Method"

# The README leads to the results.
Models:
  - Name: aspdnet_attention_pyramid_vgg16_400e_rsoc_building
    In Collection: ASPDNet
    Config: configs/aspdnet/aspdnet_attention_pyramid_vgg16_400e_rsoc_building.py
    Metadata:
      Training Data: RSOC
  - Name: aspdnet_attention_vgg16_400e_rsoc_building
    In Collection: ASPDNet
    Config: configs/aspdnet/aspdnet_attention_vgg16_400e_rsoc_building.py
    Metadata:
      Training Data: RSOC
  - Name: aspdnet_baseline_vgg16_400e_rsoc_building
    In Collection: ASPDNet
    Config: configs/aspdnet/aspdnet_baseline_vgg16_400e_rsoc_building.py
    Metadata:
      Training Data: RSOC
  - Name: aspdnet_quick
    In Collection: ASPDNet
    Config: configs/aspdnet/aspdnet_quick.py
  - Name: aspdnet_vgg16_400e_rsoc_building
    In Collection: ASPDNet
    Config: configs/aspdnet/aspdnet_vgg16_400e_rsoc_building.py
    Metadata:
      Training Data: RSOC
  - Name: aspdnet_vgg16_400e_rsoc_large_vehicle
    In Collection: ASPDNet
    Config: configs/aspdnet/aspdnet_vgg16_400e_rsoc_large_vehicle.py
    Metadata:
      Training Data: RSOC
  - Name: aspdnet_vgg16_400e_rsoc_ship
    In Collection: ASPDNet
    Config: configs/aspdnet/aspdnet_vgg16_400e_rsoc_ship.py
    Metadata:
      Training Data: RSOC
  - Name: aspdnet_vgg16_400e_rsoc_small_vehicle
    In Collection: ASPDNet
    Config: configs/aspdnet/aspdnet_vgg16_400e_rsoc_small_vehicle.py
    Metadata:
      Training Data: RSOC
