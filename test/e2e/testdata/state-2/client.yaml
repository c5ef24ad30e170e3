rm:
    - 127.0.0.1:43371
ca: 46860da60ed2c9f9ef73545e3e21b960dada5e6c33db5d1bb060cecfda70e945
token: heddle.user.h3lt4dlrvtun4ikx.36d2114a1473f6ec19438037cc2c163770e84e9bdc7c8373c20c9b1dbbdb71f4
user: analyst
